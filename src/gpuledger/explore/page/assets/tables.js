// Tables and trees that can be sorted and searched.
// A column has a `title`, a `value` to sort by, and either `show`, which formats a figure, or `cell`.

const ROWS_AT_ONCE = 200;

function sortedBy(rows, column, descending) {
  const keyed = rows.map((row) => [column.value(row) ?? -Infinity, row]);
  keyed.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0) * (descending ? -1 : 1));
  return keyed.map(([, row]) => row);
}

/**
 * `arrange(order, query)` gives the rows to show. The element that comes back can `redraw`.
 * Its search and order are kept in the address, under its `id`, which tells apart the tables of one tab.
 */
function grid(
  columns,
  arrange,
  { id = "", sortBy = null, search = null, isChosen = () => false, most = ROWS_AT_ONCE },
) {
  const [body, more] = [make("div.scroller"), make("p.quiet")];
  const keyOf = (name) => (id ? `${id}.${name}` : name);
  const kept = (name) => here()[keyOf(name)];
  const keep = () =>
    remember({
      [keyOf("search")]: query,
      [keyOf("sort")]: column?.title === sortBy ? null : column?.title,
      [keyOf("up")]: descending ? null : true,
      [keyOf("rows")]: shown > most ? shown : null,
    });
  let column = [kept("sort"), sortBy].map((title) => columns.find((own) => own.title === title)).find(Boolean);
  let [query, descending, shown] = [String((search && kept("search")) ?? ""), !kept("up"), wholeIn(kept("rows"), 1e6) ?? most];
  const classOf = (own) => (own.show ? ".number" : own.isWord ? ".word" : "");

  function sortOn(own) {
    [column, descending] = [own, own === column ? !descending : Boolean(own.show)];
    keep();
    redraw();
  }

  function redraw() {
    const rows = arrange((own) => (column ? sortedBy(own, column, descending) : own), query.trim().toLowerCase());
    shown = Math.max(shown, rows.findIndex(isChosen) + 1);
    const heading = (own) =>
      make(
        `th${classOf(own)}`,
        { "aria-sort": own === column ? (descending ? "descending" : "ascending") : null },
        make("button", { onclick: () => sortOn(own) }, own.title),
      );
    const cell = (own, row) => make(`td${classOf(own)}`, own.cell ? own.cell(row) : own.show(own.value(row)));
    const line = (row) =>
      make(
        isChosen(row) ? "tr.chosen" : "tr",
        columns.map((own) => cell(own, row)),
      );
    fill(
      body,
      make("table", make("thead", make("tr", columns.map(heading))), make("tbody", rows.slice(0, shown).map(line))),
    );
    const showMore = () => ((shown += ROWS_AT_ONCE), keep(), redraw(), more.firstElementChild ?? focusLastRow());
    if (rows.length > shown)
      fill(more, `These are the first ${number(shown)} of ${number(rows.length)} rows. `, action("Show more", showMore));
    else fill(more, rows.length ? "" : "Nothing matches.");
  }

  const focusLastRow = () =>
    Object.assign(body.querySelector("tbody").lastChild, { tabIndex: -1 }).focus({ preventScroll: true });
  const typed = (event) => (([query, shown] = [event.target.value, most]), keep(), redraw());
  const box =
    search &&
    make(
      "div.controls",
      make("input", { type: "search", placeholder: search, "aria-label": search, value: query, oninput: typed }),
    );
  redraw();
  return Object.assign(make("div", box, body, more), { redraw });
}

/** `text` gives what a search looks at in a row. */
function table(rows, columns, options = {}) {
  const matching = (query) => (query ? rows.filter((row) => options.text(row).toLowerCase().includes(query)) : rows);
  return rows.length > 0 && grid(columns, (order, query) => order(matching(query)), options);
}

/** Gives `children`, `depth` and `up` to nodes that have the position of their `parent`. */
function asTree(nodes) {
  nodes.forEach((node, position) => {
    Object.assign(node, { position, children: [], up: nodes[node.parent] });
    node.depth = node.up ? node.up.depth + 1 : 0;
    node.up?.children.push(node);
  });
}

function lineage(node) {
  const nodes = [];
  for (; node; node = node.up) nodes.push(node);
  return nodes.reverse();
}

const pathOf = (node) =>
  lineage(node)
    .map((own) => own.name)
    .join(".");

/** Siblings are sorted among themselves. A search shows the matches, with the way to them. */
function tree(nodes, columns, { opensWith, placeOf, ...options }) {
  const roots = nodes.filter((node) => !node.up);
  // The address has the positions of the nodes that the reader has opened or closed.
  const toggled = new Set(Array.isArray(here().open) ? here().open : []);
  const hasOpen = (node) => opensWith.has(node) !== toggled.has(node.position);
  // The way to a row that a link led to is open.
  for (const node of lineage(nodes.find(options.isChosen ?? (() => false))?.up)) {
    if (!hasOpen(node) && !toggled.delete(node.position)) toggled.add(node.position);
  }
  remember({ open: toggled.size ? [...toggled] : null });
  let onTheWay = null;

  function arrange(order, query) {
    const matches = (node) => (query.includes(".") ? pathOf(node) : node.name).toLowerCase().includes(query);
    onTheWay = query ? new Set(nodes.filter(matches).flatMap(lineage)) : null;
    const [rows, pending] = [[], order(roots).toReversed()];
    while (pending.length) {
      const node = pending.pop();
      if (onTheWay && !onTheWay.has(node)) continue;
      rows.push(node);
      if (onTheWay || hasOpen(node))
        order(node.children)
          .toReversed()
          .forEach((child) => pending.push(child));
    }
    return rows;
  }

  function branch(node) {
    function toggle() {
      if (!toggled.delete(node.position)) toggled.add(node.position);
      remember({ open: toggled.size ? [...toggled] : null });
      element.redraw();
    }
    const isOpen = hasOpen(node);
    const twisty =
      node.children.length > 0 && !onTheWay
        ? make(
            "button.twisty",
            { onclick: toggle, "aria-expanded": isOpen, "aria-label": "Children", "data-key": node.position },
            isOpen ? "▾" : "▸",
          )
        : make("span.twisty");
    const name = make("span.name", { title: node.name }, shortened(node.name, 200));
    return make(
      "div.branch",
      { style: { paddingLeft: `${14 * Math.min(node.depth, 24)}px` } },
      twisty,
      placeOf ? link(name, placeOf(node)) : name,
    );
  }

  const element = grid([{ title: "Scope", value: (node) => node.name, cell: branch }, ...columns], arrange, {
    search: "Search scopes",
    ...options,
  });
  return element;
}

const figureColumn = (title, key, show = duration) => ({ title, value: (row) => row[key], show });
const textColumn = (title, value) => ({ title, value, cell: (row) => make("span.name", value(row) ?? UNKNOWN) });
const wordColumn = (title, value) => ({ title, value, cell: (row) => value(row) ?? UNKNOWN, isWord: true });
