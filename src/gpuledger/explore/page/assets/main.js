// The header, and the tab that the reader is on.

const SUBJECTS = DATA.history
  ? { history: DATA.history, ...DATA.steps }
  : { ...(DATA.comparison && { comparison: DATA.comparison }), ...DATA.analyses };
const sideName = (side) => side[0].toUpperCase() + side.slice(1).replace(/\d+/, " $&");
const [header, main] = ["header", "main"].map((name) => document.querySelector(name));

function tabsOf(subject) {
  if (subject === DATA.history) return { curves: ["Curves", curvesTab] };
  if (subject.gates) {
    return {
      verdict: ["Verdict", verdictTab],
      scopes: ["Scopes", changedScopesTab],
      ...(hasBothSides() && { timeline: ["Timeline", beforeAndAfterTab] }),
      kernels: ["Kernels", changedKernelsTab],
      ...(subject.code && { code: ["Code", changedCodeTab] }),
    };
  }
  const hasRanks =
    subject.processes.length > 1 || subject.devices.length > 1 || subject.processes.some((own) => own.communication);
  return {
    findings: ["Findings", findingsTab],
    scopes: ["Scopes", scopesTab],
    timeline: ["Timeline", timelineTab],
    iterations: ["Iterations", iterationsTab],
    ...(subject.slowest.length > 0 && { slowest: ["Slowest and typical", slowestTab] }),
    ...(hasRanks && { ranks: ["Ranks", ranksTab] }),
    kernels: ["Kernels", kernelsTab],
    ...(subject.code && { code: ["Code and memory", codeTab] }),
    calls: ["Transfers and calls", callsTab],
  };
}

async function draw() {
  const [place, focused] = [here(), document.activeElement];
  const side = keyIn(place.side, SUBJECTS) ?? Object.keys(SUBJECTS)[0];
  const [subject, tabs] = [SUBJECTS[side], tabsOf(SUBJECTS[side])];
  const tab = keyIn(place.tab, tabs) ?? Object.keys(tabs)[0];
  const sides = Object.fromEntries(Object.keys(SUBJECTS).map((name) => [name, sideName(name)]));
  fill(
    header,
    make("h1", subject.title, subject.synthetic && " (synthetic)"),
    Object.keys(sides).length > 1 &&
      make(
        "div.controls",
        choice(sides, side, (chosen) => go({ side: chosen, tab })),
      ),
    subject.warnings.filter((own) => own.is_loud).map((own) => make("p.loud", prose(own.message))),
    make("p.headline", prose(subject.headline)),
    // A comparison has many, and they would push the second timeline off the screen.
    (!subject.gates || tab === "verdict") && subject.notes.map((sentence) => make("p", prose(sentence))),
    make(
      "nav",
      Object.entries(tabs).map(([name, [title]]) =>
        make("button", { "aria-current": name === tab ? "page" : null, onclick: () => go({ tab: name }) }, title),
      ),
    ),
  );
  const content = await tabs[tab][1](subject, place);
  main.querySelectorAll(".plot").forEach(Plotly.purge);
  fill(main, content);
  await drawPendingPlots();
  arrive(focused);
}

/** Back returns to where the reader was. A link goes to its target, which gets the focus that the link had. */
function arrive(focused) {
  const target = main.querySelector(".target");
  if (focused !== document.body && document.activeElement === document.body) {
    Object.assign(target ?? main, { tabIndex: -1 }).focus({ preventScroll: true });
  }
  if (history.state) scrollTo(0, history.state.scrollY);
  else if (target) target.scrollIntoView({ block: target.offsetHeight > innerHeight / 2 ? "start" : "nearest" });
  else if (main.getBoundingClientRect().top < 0) header.querySelector("nav").scrollIntoView();
}

// One after another, since a tab can take a moment and the reader may not wait.
let [drawing, waiting] = [Promise.resolve(), 0];

function redraw() {
  waiting++;
  main.ariaBusy = "true";
  drawing = drawing
    .then(draw)
    .catch((error) => (fill(main, make("p.loud", `This could not be drawn: ${error}`)), reportError(error)))
    .then(() => (main.ariaBusy = String(--waiting > 0)));
}

Object.values(SUBJECTS).forEach((subject) => asTree(subject.scopes ?? []));
history.scrollRestoration = "manual";
addEventListener("popstate", redraw);
addEventListener("beforeunload", () => history.replaceState({ scrollY }, ""));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
redraw();
