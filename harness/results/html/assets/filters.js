// Filters and search: which cases the address asks for, and the controls that write it.

const disagree = (row) => new Set(subjects(row.statuses)).size > 1;
const isUnpassed = (side) => side && !["passed", "not_applicable"].includes(side.status);

// By its key in the address, the values that a case has for each filter.
const CHIPS = {
  change: (row) => row.changes,
  // In a group, a case counts as passed if it passed in every run.
  status: (row) => (row.shared ? [] : subjects(row.statuses).filter((status) => status !== "passed" || !disagree(row))),
  trait: (row) => [
    !row.shared && disagree(row) && "runs_disagree",
    row.flaky && "flaky",
    row.rejected_by.length && "rejections",
  ],
};
const MENUS = {
  cause: (row) => row.causes,
  failed_by: (row) => row.failed_by,
  rejected_by: (row) => row.rejected_by,
  ...Object.fromEntries(board.facets.map((name, index) => [`by.${name}`, (row) => [row.facets[index]]])),
};
const FILTERS = {
  ...CHIPS,
  ...MENUS,
  unpassed: (row) => COLUMNS.filter(({ side }) => isUnpassed(side?.(row))).map(({ verdict }) => verdict),
};
const NO_FILTER = Object.fromEntries(["q", ...Object.keys(FILTERS)].map((key) => [key, null]));

const filterName = (key) => ({ q: "the text", unpassed: "no pass for" })[key] ?? spoken(key.replace(/^by\./, ""));
const isFiltered = (view) => Object.keys(NO_FILTER).some((key) => view.has(key));

function filtered(rows, view, exceptKey) {
  const chosen = Object.keys(FILTERS).filter((key) => view.has(key) && key !== exceptKey);
  return rows.filter((row) => chosen.every((key) => FILTERS[key](row).includes(view.get(key))));
}

// Finds text as it is stored or as it is shown, where JSON is indented and a name's underscores are spaces.
function searchPattern(typed) {
  const text = typed
    ?.normalize()
    .replace(/\s*([[\]{},:])\s*/g, "$1")
    .trim();
  if (!text) return null;
  const pattern = text.replace(/([\s_]+)|([[\]{},:])|[\\^$.*+?()|]/g, (found, space, punctuation, at) => {
    if (space) return "[\\s_]+";
    if (!punctuation) return `\\${found}`;
    // White space is allowed for once between two marks: twice would take quadratic time on a long run of it.
    const [before, after] = [at > 0 && !/[[\]{},:]/.test(text[at - 1]), at < text.length - 1];
    return `${before ? "\\s*" : ""}\\${found}${after ? "\\s*" : ""}`;
  });
  // The group lets `split` keep what matched.
  return new RegExp(`(${pattern})`, "i");
}

async function matches(row, query) {
  if ([row.id, about(row), ...row.facets].some((text) => query.test(text))) return true;
  if ((await samplesOf(row))?.some((sample) => mentions(sample, query))) return true;
  return row.cells.some(({ sides }) =>
    sides.some((side) => side && query.test(`${side.word ?? ""} ${side.why ?? ""}`)),
  );
}

let lastSearch = { source: undefined, rows: board.cases };

async function searched(query) {
  if (!query) return board.cases;
  if (query.source !== lastSearch.source) {
    byId("found").textContent = "Searching…";
    const found = await Promise.all(board.cases.map((row) => matches(row, query)));
    lastSearch = { source: query.source, rows: board.cases.filter((_, index) => found[index]) };
  }
  return lastSearch.rows;
}

const choose = (changes, options) => go({ ...changes, page: null }, options);

function clearFilters() {
  byId("search").value = "";
  choose(NO_FILTER);
}

// Pressing it again lifts the filter.
function toggle(key, value, attributes, ...face) {
  const onclick = () => choose({ [key]: address().get(key) !== value && value });
  return element("button", { ...attributes, "data-filter": key, value, onclick }, face);
}

function menu(key, label, unset, values) {
  const options = [element("option", { value: "" }, unset), values.map((value) => element("option", { value }, value))];
  const onchange = ({ target }) => choose({ [key]: target.value });
  return values.length && element("select", { name: key, "aria-label": label, onchange }, options);
}

function drawFilters() {
  const valuesFor = (key) => [...new Set(board.cases.flatMap(FILTERS[key]))].filter(Boolean);
  const order = [...board.changes, ...board.statuses, "unfinished", "runs_disagree", "flaky", "rejections"];
  const chips = (key) =>
    valuesFor(key)
      .sort((a, b) => order.indexOf(a) - order.indexOf(b))
      .map((name) =>
        toggle(
          key,
          name,
          { class: `chip ${name}` },
          name in board.symbols && symbol(name),
          spoken(name),
          element("span", {}),
        ),
      );
  const menus = Object.keys(MENUS).map((key) => {
    const name = filterName(key);
    const unset = key.endsWith("_by") ? `${name[0].toUpperCase()}${name.slice(1)}…` : `Any ${name}`;
    return menu(key, name, unset, valuesFor(key).sort(new Intl.Collator("en", { numeric: true }).compare));
  });
  const clear = element("button", { id: "clear", class: "chip", onclick: clearFilters }, "Clear");
  fill(byId("chips"), Object.keys(CHIPS).map(chips), clear);
  fill(byId("menus"), menus, menu("order", "Order", "Problems first", ["By id"]));
}

// A chip counts the cases that pressing it would show, out of those that the search `found`.
function updateFilters(view, found) {
  for (const button of document.querySelectorAll("[data-filter]")) {
    const key = button.dataset.filter;
    button.setAttribute("aria-pressed", view.get(key) === button.value);
    if (!(key in CHIPS)) continue;
    const cases = filtered(found, view, key).filter((row) => !row.shared && CHIPS[key](row).includes(button.value));
    button.lastChild.textContent = grouped(cases.length);
  }
  for (const select of byId("menus").children) {
    select.value = view.get(select.name) ?? "";
    select.classList.toggle("chosen", view.has(select.name));
  }
  byId("clear").hidden = !isFiltered(view);
}
