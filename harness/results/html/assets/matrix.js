// Draws rows of the matrix with their totals, and moves the focus about them.

const columnName = ({ path }) => path.map(([axis, value], level) => (level ? `${axis}=${value}` : value)).join(" ");
const isFormer = (row) => isPair && row.statuses[1] === null;
const isPriced = board.cases.some((row) => row.costs.flat().some((cost) => cost !== null));

// A pair shares each column, and in a group each run has its own. `pick` takes a column's part of a list by run.
const splits = (isWide) =>
  board.is_group
    ? board.runs.map(({ letter, name }, run) => ({
        path: [["run", isWide ? `${letter} ${name}` : letter]],
        suffix: ` in ${letter}`,
        pick: (byRun) => [byRun[run]],
      }))
    : [{ path: [], suffix: "", pick: (byRun) => byRun }];

// A column has a heading's `path`, a `cell` for a row, and a `total` for some rows or, given none, for the whole run.
const textColumn = (name, kind, cell) => ({ path: [["", name]], kind, cell, total: () => element("td", {}) });

const verdictColumns = (column, index) =>
  splits(column.is_wide).map(({ path, suffix, pick }) => ({
    path: [...column.path, ...path],
    kind: "name",
    verdict: columnName(column) + suffix,
    side: (row) => pick(row.cells[index].sides).at(-1),
    cell: (row) => cellView(row, column, row.cells[index], pick),
    total: (rows) => totalView(pick(rows ? summedCounts(rows, index) : column.totals)),
  }));

const scoreColumns = (name, index) =>
  splits().map(({ path, pick }) => ({
    path: [["", name], ...path],
    kind: "score name",
    cell: (row) => figureView(pick(row.scores[index]).map(figure), !isFormer(row)),
    total: (rows) => meansView(pick(rows ? pooledMeans(rows, index) : board.means[index])),
  }));

const costColumns = splits().map(({ path, pick }) => ({
  path: [["", "cost"], ...path],
  kind: "score name",
  cell: (row) => figureView(pick(row.costs).map(dollars), !isFormer(row)),
  total: (rows) => {
    const costs = rows ? board.runs.map((_, run) => rows.flatMap((row) => row.costs[run])) : board.costs;
    return figureView(pick(costs).map(dollars));
  },
}));

const COLUMNS = [
  ...board.facets.map((name, index) =>
    textColumn(name, "facet", ({ facets }) => element("td", { class: "facet", title: facets[index] }, facets[index])),
  ),
  ...board.columns.flatMap(verdictColumns),
  ...board.scores.flatMap(scoreColumns),
  ...(isPriced ? costColumns : []),
];
const ABOUT = textColumn("", "about", aboutView);

// A column's path is its name, then its dimensions. Neighbours that begin alike share a heading.
function headings(columns) {
  const depth = Math.max(...columns.map(({ path }) => path.length));
  const lines = Array.from({ length: depth }, () => element("tr", {}));
  lines[0].append(element("th", { class: "id", rowspan: depth, scope: "col" }, "case"));
  const open = [];
  for (const { path, kind, verdict } of columns) {
    path.forEach(([axis, value], level) => {
      const isLeaf = level === path.length - 1;
      const key = JSON.stringify(path.slice(0, level + 1));
      if (!isLeaf && open[level]?.key === key) {
        open[level].cell.colSpan++;
        return;
      }
      const attributes = {
        class: classes(!level && kind, !isLeaf && "group"),
        title: level ? `${axis}=${value}` : null,
        scope: "col",
        rowspan: isLeaf && depth - level,
      };
      // A bare number or word such as "3" or "true" says nothing without its dimension.
      const text = level && /^(.|[\d.]+|true|false|null)?$/.test(value) ? `${axis} ${value}` : spoken(value);
      const filter = () => toggle("unpassed", verdict, { title: `Show the cases that did not pass ${verdict}` }, text);
      const cell = element("th", attributes, isLeaf && verdict ? filter() : text);
      lines[level].append(cell);
      open.length = level;
      if (!isLeaf) open.push({ key, cell });
    });
  }
  return lines;
}

function cellView(row, column, cell, pick) {
  const [sides, runs, { change }] = [pick(cell.sides), pick(board.runs), cell];
  const shown = sides.at(-1) ?? sides[0];
  if (!shown) return element("td", {});
  const { status, word } = sides.at(-1) || !change ? shown : { status: "none" };
  const described = sides.map((side, run) =>
    `${runs[run].letter} ${side ? spoken(side.status) : "absent"} ${side?.word ?? ""}`.trim(),
  );
  const verdict = columnName(column);
  const label = `${row.id}, ${verdict}: ${change ? `${spoken(change)}, ` : ""}${described.join(", ")}`;
  const mark = (side) => element("i", {}, side ? (board.symbols[side.status] ?? "…") : "–");
  const moved = change && (sides[0]?.status !== sides[1]?.status || change === "regressed" || change === "fixed");
  const face = [moved ? [mark(sides[0]), "→", mark(sides[1])] : mark(shown), word && element("span", {}, word)];
  const attributes = {
    class: classes("cell", status, change, column.is_wide && "answer"),
    tabindex: -1,
    "aria-label": label,
    "data-verdict": verdict,
    title: [label, shown.why].filter(Boolean).join("\n"),
    onclick: () => go({ case: row.id, verdict }),
  };
  return element("td", {}, element("button", attributes, face));
}

// A mean comes with the number of values that it is of.
function figure(mean) {
  const number = Number(mean?.[0]);
  if (!Number.isFinite(number)) return mean?.[0] ?? "";
  return number && Math.abs(number) < 0.001 ? number.toExponential(2) : number.toFixed(3).replace(/\.000$/, "");
}

// One figure, or a pair's two where they differ.
function figureView(texts, isInLast = true) {
  const [before, after] = [texts[0], texts.at(-1)];
  const moved = isInLast && before && before !== after;
  const text = moved ? `${before} →\u00a0${after || "–"}` : after || before;
  return element("td", { class: classes("score", moved && "moved") }, text);
}

// Means of different numbers of values cannot be compared as they stand, so those numbers are given.
function meansView(means) {
  const [cell, sizes] = [figureView(means.map(figure)), means.filter(Boolean).map(([, size]) => size)];
  if (new Set(sizes).size > 1) cell.append(element("small", {}, `of ${sizes.map(grouped).join(" → ")} values`));
  return cell;
}

const pooledMeans = (rows, index) =>
  board.runs.map((_, run) => {
    const means = rows.map((row) => row.scores[index][run]).filter(Boolean);
    const size = sum(means.map(([, size]) => size));
    return size ? [String(sum(means.map(([mean, size]) => mean * size)) / size), size] : null;
  });

const summedCounts = (rows, index) =>
  board.runs.map((_, run) =>
    [0, 1, 2].map((part) => sum(rows.map((row) => row.cells[index].sides[run]?.counts?.[part] ?? 0))),
  );

function totalView(totals) {
  const fraction = ([passed, decided, undecided]) =>
    (decided ? `${passed}/${decided}` : "–") + (undecided ? ` (${undecided} undecided)` : "");
  const fractions = [...new Set(totals.map((total) => fraction(total ?? [])))];
  return element(
    "td",
    {},
    fractions.map((text, run) => element("div", {}, run ? `→ ${text}` : text)),
  );
}

// Why the row's first cell that failed did.
function firstFault(row) {
  const column = COLUMNS.find(({ side }) => side?.(row)?.status === "failed" && side(row).why);
  return column && `${column.verdict}: ${column.side(row).why.replaceAll("\n", " · ")}`;
}

function about(row) {
  const remarks = [
    row.shared && "work that the cases share",
    isFormer(row) && "in A only",
    ...row.causes,
    row.message || firstFault(row),
    row.rejected_by.length && count(row.rejected_by.length, "rejection"),
    row.failed_attempts && count(row.failed_attempts, "failed attempt"),
  ];
  return remarks.filter(Boolean).join(" · ");
}

function aboutView(row) {
  const text = about(row);
  return element("td", { class: "about", title: text }, element("div", {}, row.flaky && badge("flaky"), text));
}

function rowView(row, columns) {
  const statuses = new Set(row.statuses).size > 1 ? row.statuses : row.statuses.slice(0, 1);
  const label = `${row.id}: ${statuses.map((status) => spoken(status ?? "absent")).join(isPair ? ", then " : ", ")}`;
  const marks = board.is_group ? [...new Set(row.statuses)] : row.statuses;
  const attributes = { tabindex: -1, "aria-label": label, title: label, onclick: () => go({ case: row.id }) };
  return element(
    "tr",
    { class: isFormer(row) && "former" },
    element("th", { class: "id", scope: "row" }, element("button", attributes, marks.map(symbol), row.id)),
    columns.map((column) => column.cell(row)),
  );
}

// `counted` holds the rows that passed the filters, or is null if there is no filter.
function totalsView(counted, columns) {
  const cases = (rows) => rows.filter((row) => !row.shared).length;
  const name = counted ? `${grouped(cases(counted))} of ${count(cases(board.cases), "case")}` : "all cases";
  return element(
    "tr",
    {},
    element("th", { class: "id", scope: "row" }, name),
    columns.map((column) => column.total(counted)),
  );
}

// The matrix is one stop for Tab, and the arrow keys move within it.
function focusOn(button) {
  for (const stop of button.closest("tbody").querySelectorAll("[tabindex='0']")) stop.tabIndex = -1;
  button.tabIndex = 0;
  button.focus();
}

function moveFocus(event) {
  const place = event.target.closest("tbody :is(td, th)");
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!place || !move) return;
  event.preventDefault();
  const { rows } = place.closest("tbody");
  let [row, column] = [place.parentNode.sectionRowIndex, place.cellIndex];
  for (let cell; (cell = rows[(row += move[0])]?.cells[(column += move[1])]);) {
    const button = cell.querySelector("button");
    if (button) {
      focusOn(button);
      return;
    }
  }
}
