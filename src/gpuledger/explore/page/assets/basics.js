// Elements, and figures as people read them. Names reach the page only as text nodes.

const DATA = JSON.parse(document.getElementById("data").textContent);
const UNKNOWN = "–";
const OUTSIDE = "(outside every range)";

/** `tag` can have classes, as in "p.quiet". A child is a node, text, a list of those, or an object of attributes. */
function make(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node || typeof child === "string") element.append(child);
    else if (child) Object.entries(child).forEach(([key, value]) => setAttribute(element, key, value));
  }
  return element;
}

function setAttribute(element, key, value) {
  if (key.startsWith("on")) element[key] = value;
  else if (key === "style") Object.assign(element.style, value);
  else if (value !== null && value !== undefined) element.setAttribute(key, value);
}

/** If that removes the element with the keyboard's focus, the one that takes its place gets it. */
function fill(element, ...children) {
  const nameOf = (own) => own.tagName + (own.dataset.key ?? own.ariaLabel ?? own.textContent);
  const focused = element.contains(document.activeElement) && nameOf(document.activeElement);
  const alike = () => [...element.querySelectorAll("a, button, input, select")].filter((own) => nameOf(own) === focused);
  const at = focused && alike().indexOf(document.activeElement);
  element.replaceChildren(...make("div", children).childNodes);
  if (focused) alike()[at]?.focus({ preventScroll: true });
}

/** Messages have names in Markdown's code spans, and no other markup. */
function prose(text) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(/(?<!`)(`+)(?!`)(.*?)(?<!`)\1(?!`)/gs)) {
    parts.push(text.slice(done, match.index), make("code", match[2].replace(/^ (.*) $/s, "$1")));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}

function scaled(value, units) {
  if (value === null || value === undefined) return UNKNOWN;
  let step = 0;
  for (; Math.abs(value) >= 999.5 && step < units.length - 1; step++) value /= 1000;
  const digits = step === 0 || Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2;
  return `${value.toFixed(digits)}\u00a0${units[step]}`;
}

const duration = (ns) =>
  ns === 0
    ? "0"
    : ns && Math.abs(ns) < 10 && ns % 1
      ? `${ns.toPrecision(3)}\u00a0ns`
      : scaled(ns, ["ns", "µs", "ms", "s"]);
const signed = (ns) => (ns > 0 ? "+" : "") + duration(ns);
const size = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);
const number = (value) => value?.toLocaleString("en-US") ?? UNKNOWN;
const percent = (share) =>
  !Number.isFinite(share) ? UNKNOWN : share > 0 && share < 0.0005 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
const change = (share) => (Number.isFinite(share) ? `${share >= 0 ? "+" : ""}${(100 * share).toFixed(1)}%` : UNKNOWN);
const shortened = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);

const action = (text, onclick) => make("button.link", { onclick }, text);
const swatch = (colour) => make("span.swatch", { style: { background: colour } });
const note = (...text) => make("p.quiet", text);

function figures(pairs) {
  return make(
    "dl.figures",
    pairs.filter(Boolean).map(([name, value]) => make("div", make("dt", name), make("dd", value))),
  );
}

/** Buttons of which one is pressed. */
function choice(options, chosen, choose) {
  return Object.entries(options).map(([key, text]) =>
    make("button", { "aria-pressed": key === chosen, onclick: () => choose(key) }, text),
  );
}
