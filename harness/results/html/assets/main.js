// Filters, search, pages and keys: which cases are shown, and which is open.

const PAGE = 100;
const TYPING_PAUSE_MS = 120;

board.cases.forEach((row, rank) => (row.rank = rank));
const view = { tests: new Map(), query: null, byId: false, rows: board.cases, page: 0, opened: null, searches: 0 };
const [head, body, foot] = ["thead", "tbody", "tfoot"].map((tag) => byId("matrix").appendChild(element(tag, {})));

async function matches(row, query) {
  if ([row.id, row.message, ...row.facets, ...row.causes].some((text) => query.test(text))) return true;
  const samples = await samplesOf(row);
  if (samples) return samples.some((sample) => mentions(sample, query));
  return row.cells.flat(2).some((text) => text && query.test(text));
}

async function refilter() {
  const search = ++view.searches;
  let rows = board.cases.filter((row) => [...view.tests.values()].every((test) => test(row)));
  if (view.query) {
    byId("found").textContent = "Searching…";
    const found = await Promise.all(rows.map((row) => matches(row, view.query)));
    if (search !== view.searches) return;
    rows = rows.filter((_, index) => found[index]);
  }
  view.rows = view.byId ? rows.sort((a, b) => a.place - b.place) : rows;
  showPage(0);
}

function showPage(page) {
  const { rows } = view;
  const [start, end] = [page * PAGE, Math.min((page + 1) * PAGE, rows.length)];
  view.page = page;
  const nothing = element(
    "tr",
    {},
    element("td", { colspan: 1000 }, element("p", { class: "empty" }, "No case matches.")),
  );
  fill(body, rows.length ? rows.slice(start, end).map((row) => rowView(row, openCase)) : nothing);
  body.querySelector("button")?.setAttribute("tabindex", 0);
  byId("matrix").parentNode.scrollTop = 0;
  const isPaged = rows.length > PAGE;
  const shared = rows.filter((row) => row.shared).length;
  const parts = [
    isPaged && `Rows ${(start + 1).toLocaleString("en")}–${end.toLocaleString("en")} of`,
    count(rows.length - shared, "case") + (shared ? ` and ${shared.toLocaleString("en")} of shared work` : ""),
    view.query && board.transcripts < board.cases.length && "(transcripts that are left out were not searched)",
  ];
  byId("found").textContent = parts.filter(Boolean).join(" ");
  byId("pages").hidden = !isPaged;
  [earlier.disabled, later.disabled] = [page === 0, end === rows.length];
}

const pager = (label, face, step) =>
  element("button", { class: "icon", "aria-label": label, onclick: () => showPage(view.page + step) }, face);
const [earlier, later] = [pager("Previous page", "←", -1), pager("Next page", "→", 1)];

function setTest(group, test) {
  if (test) view.tests.set(group, test);
  else view.tests.delete(group);
  refilter();
}

// One button of a group is pressed at a time, and pressing it again lifts the filter.
function toggle(group, test, attributes, ...face) {
  const button = element("button", { ...attributes, "data-group": group, "aria-pressed": "false" }, face);
  button.onclick = () => {
    const pressed = button.getAttribute("aria-pressed") === "false";
    for (const other of document.querySelectorAll(`[data-group=${group}]`))
      other.setAttribute("aria-pressed", pressed && other === button);
    setTest(group, pressed && test);
  };
  return button;
}

function chip(group, name, test) {
  const cases = board.cases.filter((row) => !row.shared && test(row)).length;
  const face = [name in board.symbols && symbol(name), spoken(name), element("span", {}, cases.toLocaleString("en"))];
  return cases && toggle(group, (row) => !row.shared && test(row), { class: `chip ${name}` }, face);
}

function menu(name, valuesOf) {
  const values = [...new Set(board.cases.flatMap(valuesOf))]
    .filter(Boolean)
    .sort(new Intl.Collator("en", { numeric: true }).compare);
  const onchange = ({ target }) => setTest(target, target.value && ((row) => valuesOf(row).includes(target.value)));
  const options = [
    element("option", { value: "" }, `Any ${name}`),
    values.map((value) => element("option", { value }, value)),
  ];
  return values.length && element("select", { "aria-label": name, onchange }, options);
}

function columnButton(column, text) {
  const index = board.columns.indexOf(column);
  const troubled = (row) =>
    !["passed", "not_applicable", undefined].includes(row.cells[index][board.runs.length - 1]?.[0]);
  return toggle("column", troubled, { title: `Show the cases that did not pass ${columnName(column)}` }, text);
}

const setAddress = (fragment) => history.replaceState(null, "", location.href.split("#")[0] + fragment);

async function openCase(row, column) {
  view.opened = { row, column };
  const index = view.rows.indexOf(row);
  [byId("previous").disabled, byId("next").disabled] = [index < 1, index === view.rows.length - 1];
  await showCase(row, column, view.query);
  setAddress(`#case=${encodeURIComponent(row.id)}`);
}

function openNeighbour(step) {
  const row = view.rows[view.rows.indexOf(view.opened.row) + step];
  if (row) openCase(row, view.opened.column);
}

function openLinkedCase() {
  const id = new URLSearchParams(location.hash.slice(1)).get("case");
  const row = board.cases.find((each) => each.id === id);
  if (row) openCase(row);
  else byId("case").close();
}

function drawControls() {
  const order = element(
    "select",
    { "aria-label": "Order" },
    ["Problems first", "By id"].map((name) => element("option", {}, name)),
  );
  order.onchange = () => {
    view.byId = order.selectedIndex === 1;
    refilter();
  };
  fill(
    byId("chips"),
    board.changes.map((change) => chip("change", change, (row) => row.changes.includes(change))),
    [...board.statuses, "unfinished"].map((status) => chip("status", status, (row) => row.statuses.at(-1) === status)),
    chip("flaky", "flaky", (row) => row.flaky),
  );
  fill(
    byId("menus"),
    menu("cause", (row) => row.causes),
    board.facets.map((name, index) => menu(name, (row) => [row.facets[index]])),
    order,
  );
  const seen = new Set();
  for (const row of board.cases) for (const cell of row.cells) for (const side of cell) seen.add(side?.[0]);
  const legend = Object.keys(board.symbols).filter((status) => seen.has(status));
  fill(
    byId("legend"),
    legend.map((status) => element("span", {}, symbol(status), spoken(status))),
    isPair && element("span", {}, "Cells show B, or A → B where they changed."),
  );
  fill(byId("pages"), earlier, later);
  fill(head, headings(columnButton));
  fill(foot, totalsView());
}

let typing;
byId("search").oninput = ({ target }) => {
  const text = target.value.trim().normalize();
  // The group lets `split` keep what matched.
  view.query = text ? new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i") : null;
  clearTimeout(typing);
  typing = setTimeout(refilter, TYPING_PAUSE_MS);
};
byId("previous").onclick = () => openNeighbour(-1);
byId("next").onclick = () => openNeighbour(1);
byId("close").onclick = () => byId("case").close();
byId("case").onmousedown = ({ target }) => target === byId("case") && target.close();
byId("case").onclose = () => {
  if (byId("case").open) return;
  view.opened = null;
  setAddress("");
};
body.onkeydown = moveFocus;
window.onhashchange = openLinkedCase;
document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (byId("case").open) {
    if (event.key === "j" || event.key === "k") openNeighbour(event.key === "j" ? 1 : -1);
  } else if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
};

drawControls();
showPage(0);
openLinkedCase();
