// Draws what the address asks for: a page of the cases that pass its filters, and the case that is open.

const PAGE = 100;
const ON_SCREEN = [...COLUMNS, ABOUT];
const TYPING_PAUSE_MS = 120;

board.cases.forEach((row, rank) => (row.rank = rank));
const [head, body, foot] = ["thead", "tbody", "tfoot"].map((tag) => byId("matrix").appendChild(element(tag, {})));
const dialog = byId("case");

// `list` is the part of the address that the matrix was drawn for, and `counted` is as for `totalsView`.
const shown = { list: null, rows: [], counted: null, page: 0, row: null, verdict: null };

async function render() {
  const [view, asked] = [address(), location.hash];
  const query = searchPattern(view.get("q"));
  const row = board.cases.find(({ id }) => id === view.get("case"));
  const [found, samples] = await Promise.all([searched(query), row && samplesOf(row)]);
  if (location.hash !== asked) return;
  const list = String([...view].filter(([key]) => !["case", "verdict", "repeat"].includes(key)));
  if (list !== shown.list) {
    shown.list = list;
    showList(view, found);
  }
  showFound(query);
  if (view.has("case")) showCase(view, row, samples, query);
  else closeCase();
}

function showList(view, found) {
  const rows = filtered(found, view);
  if (view.has("order")) rows.sort((a, b) => a.place - b.place);
  const lastPage = Math.max(0, Math.ceil(rows.length / PAGE) - 1);
  const page = Math.min(Math.max(0, parseInt(view.get("page")) - 1 || 0), lastPage);
  Object.assign(shown, { rows, page, counted: isFiltered(view) ? rows : null });
  const nothing = element("td", { colspan: 1000 }, element("p", { class: "empty" }, "No case matches."));
  const lines = rows.slice(page * PAGE, (page + 1) * PAGE).map((row) => rowView(row, ON_SCREEN));
  fill(body, lines.length ? lines : element("tr", {}, nothing));
  fill(foot, totalsView(shown.counted, ON_SCREEN));
  body.querySelector("button")?.setAttribute("tabindex", 0);
  byId("matrix").parentNode.scrollTop = 0;
  byId("pages").hidden = lastPage === 0;
  [earlier.disabled, later.disabled] = [page === 0, page === lastPage];
  updateFilters(view, found);
}

function showFound(query) {
  const { rows, page } = shown;
  const range = `Rows ${grouped(page * PAGE + 1)}–${grouped(Math.min((page + 1) * PAGE, rows.length))} of `;
  const shared = rows.filter((row) => row.shared).length;
  fill(
    byId("found"),
    rows.length > PAGE && element("span", {}, range),
    count(rows.length - shared, "case"),
    shared && ` and ${grouped(shared)} of shared work`,
    query && board.transcripts < board.cases.length && " (transcripts that are left out were not searched)",
  );
}

function showCase(view, row, samples, query) {
  const index = shown.rows.indexOf(row);
  Object.assign(shown, { row, verdict: view.get("verdict") });
  [byId("previous").disabled, byId("next").disabled] = [index < 1, index === shown.rows.length - 1];
  byId("case-id").textContent = view.get("case");
  if (!dialog.open) dialog.showModal();
  const column = board.columns.find((each) => columnName(each) === shown.verdict);
  if (samples) showSample(row, samples, chosenSample(samples, view.get("repeat"), column, query), column, query);
  else showNoTranscript(view.get("case"), row);
}

// The focus goes to the last case read, which after j or k is not the one that was clicked.
function closeCase() {
  dialog.close();
  const buttons = [...(body.rows[shown.rows.indexOf(shown.row) - shown.page * PAGE]?.querySelectorAll("button") ?? [])];
  if (buttons.length) focusOn(buttons.find((button) => button.dataset.verdict === shown.verdict) ?? buttons[0]);
  shown.row = null;
}

// The first page is left out of the address.
const pageNumber = (page) => page && String(page + 1);
const leaveCase = () => go({ case: null, verdict: null, repeat: null });

function openNeighbour(step) {
  const index = shown.rows.findIndex(({ id }) => id === address().get("case")) + step;
  const [row, page] = [shown.rows[index], pageNumber(Math.floor(index / PAGE))];
  if (row) go({ case: row.id, repeat: null, page }, { replace: true });
}

function drawLegend() {
  const seen = new Set(
    board.cases.flatMap((row) => row.cells.flatMap(({ sides }) => sides.map((side) => side?.status))),
  );
  const statuses = Object.keys(board.symbols).filter((status) => seen.has(status));
  fill(
    byId("legend"),
    statuses.map((status) => element("span", {}, symbol(status), spoken(status))),
    isPair && element("span", {}, "Cells show B, or A → B where they changed."),
    board.is_group && isPriced && element("span", {}, "A case's cost includes any judge's."),
  );
}

const pager = (label, face, step) =>
  element(
    "button",
    { class: "icon", "aria-label": label, onclick: () => go({ page: pageNumber(shown.page + step) }) },
    face,
  );
const [earlier, later] = [pager("Previous page", "←", -1), pager("Next page", "→", 1)];

let typing;
byId("search").oninput = ({ target }) => {
  clearTimeout(typing);
  // A search is one step back, however many pauses it was typed with.
  typing = setTimeout(() => choose({ q: target.value }, { replace: address().has("q") }), TYPING_PAUSE_MS);
};
byId("previous").onclick = () => openNeighbour(-1);
byId("next").onclick = () => openNeighbour(1);
byId("close").onclick = leaveCase;
dialog.onmousedown = ({ target }) => target === dialog && leaveCase();
dialog.onclose = () => !dialog.open && address().has("case") && leaveCase();
body.onkeydown = moveFocus;
document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (dialog.open) {
    if (event.key === "j" || event.key === "k") openNeighbour(event.key === "j" ? 1 : -1);
  } else if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
};
// Followed as it is, a link to a case or a section would drop the filters from the address.
document.onclick = (event) => {
  const target = event.target.closest("a")?.hash.slice(1);
  if (!target || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (target.startsWith("case=")) go({ case: new URLSearchParams(target).get("case") });
  else byId(target).scrollIntoView();
};
window.onbeforeprint = () => dialog.open || fill(byId("paper"), paperView(address(), shown.rows, shown.counted));
window.onafterprint = () => fill(byId("paper"));
window.onhashchange = () => {
  byId("search").value = address().get("q") ?? "";
  render();
};

drawFilters();
drawLegend();
fill(byId("pages"), earlier, later);
fill(head, headings(ON_SCREEN));
window.onhashchange();
