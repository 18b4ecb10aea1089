// Draws one page of the matrix, and moves the focus about it.

// A column's path is its name, then its dimensions. Neighbours that begin alike share a heading.
function headings(columnButton) {
  const depth = Math.max(1, ...board.columns.map(({ path }) => path.length));
  const lines = Array.from({ length: depth }, () => element("tr", {}));
  const whole = (name, kind) => element("th", { class: kind, rowspan: depth, scope: "col" }, name);
  lines[0].append(whole("case", "id"), ...board.facets.map((name) => whole(name, "facet")));
  const open = [];
  for (const column of board.columns) {
    column.path.forEach(([axis, value], level) => {
      const isLeaf = level === column.path.length - 1;
      const key = JSON.stringify(column.path.slice(0, level + 1));
      if (!isLeaf && open[level]?.key === key) {
        open[level].cell.colSpan++;
        return;
      }
      const attributes = {
        class: `${level ? "" : "name"} ${isLeaf ? "" : "group"}`,
        title: level ? `${axis}=${value}` : null,
        scope: "col",
      };
      // A bare number or word such as "3" or "true" says nothing without its dimension.
      const text = level && /^(.|[\d.]+|true|false|null)?$/.test(value) ? `${axis} ${value}` : spoken(value);
      const cell = element(
        "th",
        { ...attributes, rowspan: isLeaf && depth - level },
        isLeaf ? columnButton(column, text) : text,
      );
      lines[level].append(cell);
      open.length = level;
      if (!isLeaf) open.push({ key, cell });
    });
  }
  lines[0].append(...board.scores.map((name) => whole(spoken(name), "score name")), whole("", "about"));
  return lines;
}

const columnName = ({ path }) => path.map(([axis, value], level) => (level ? `${axis}=${value}` : value)).join(" ");

function cellView(row, column, index, onclick) {
  const cell = row.cells[index];
  const [sides, change] = [cell.slice(0, board.runs.length), cell[board.runs.length]];
  const shown = sides.at(-1) ?? sides[0];
  if (!shown) return element("td", {});
  const [status, word] = sides.at(-1) || !change ? shown : ["none"];
  const described = sides.map((side, run) =>
    `${board.runs[run].letter} ${side ? spoken(side[0]) : "absent"} ${side?.[1] ?? ""}`.trim(),
  );
  const label = `${row.id}, ${columnName(column)}: ${change ? `${spoken(change)}, ` : ""}${described.join(", ")}`;
  const mark = (side) => element("i", {}, side ? (board.symbols[side[0]] ?? "…") : "–");
  const moved = change && (sides[0]?.[0] !== sides[1]?.[0] || change === "regressed" || change === "fixed");
  const face = [moved ? [mark(sides[0]), "→", mark(sides[1])] : mark(shown), word && element("span", {}, word)];
  const title = [label, shown[2]].filter(Boolean).join("\n");
  return element(
    "td",
    {},
    element(
      "button",
      { class: `cell ${status} ${change ?? ""}`, tabindex: -1, "aria-label": label, title, onclick },
      face,
    ),
  );
}

function scoreView(means, isInLast = true) {
  const [before, after] = [means[0], means.at(-1)];
  const moved = isInLast && before !== null && before !== after;
  return element(
    "td",
    { class: moved ? "score moved" : "score" },
    moved ? `${before} →\u00a0${after ?? "–"}` : (after ?? before),
  );
}

// Why the row's first cell that did not pass did not.
function firstFault(row) {
  const sides = row.cells.map((cell) => cell[board.runs.length - 1]);
  const index = sides.findIndex((side) => side?.[0] === "failed" && side[2]);
  return index < 0 ? "" : `${columnName(board.columns[index])}: ${sides[index][2].replaceAll("\n", " · ")}`;
}

function rowView(row, open) {
  const statuses = row.statuses[0] === row.statuses.at(-1) ? row.statuses.slice(0, 1) : row.statuses;
  const label = `${row.id}: ${statuses.map((status) => spoken(status ?? "absent")).join(", then ")}`;
  const isInLast = row.statuses.at(-1) !== null;
  const remarks = [
    row.shared && "work that the cases share",
    !isInLast && "in A only",
    ...row.causes,
    row.message || firstFault(row),
    row.rejections && count(row.rejections, "rejection"),
    row.failed_attempts && count(row.failed_attempts, "failed attempt"),
  ];
  const about = remarks.filter(Boolean).join(" · ");
  return element(
    "tr",
    { class: !isInLast && "former" },
    element(
      "th",
      { class: "id", scope: "row" },
      element(
        "button",
        { tabindex: -1, "aria-label": label, title: label, onclick: () => open(row) },
        row.statuses.map(symbol),
        row.id,
      ),
    ),
    row.facets.map((value) => element("td", { class: "facet", title: value }, value)),
    board.columns.map((column, index) => cellView(row, column, index, () => open(row, column))),
    row.scores.map((means) => scoreView(means, isInLast)),
    element("td", { class: "about", title: about }, row.flaky && badge("flaky"), about),
  );
}

function totalsView() {
  const fraction = ([passed, decided, undecided]) =>
    (decided ? `${passed}/${decided}` : "–") + (undecided ? ` (${undecided} undecided)` : "");
  const fractions = ({ totals }) => totals.map((total) => fraction(total ?? []));
  const total = (column) =>
    element(
      "td",
      {},
      [...new Set(fractions(column))].map((text, run) => element("div", {}, run ? `→ ${text}` : text)),
    );
  const name = element("th", { class: "id", scope: "row" }, "all cases");
  return element(
    "tr",
    {},
    name,
    board.facets.map(() => element("td", {})),
    board.columns.map(total),
    board.means.map((means) => scoreView(means)),
    element("td", {}),
  );
}

// The matrix is one stop for Tab, and the arrow keys move within it.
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
      for (const stop of cell.closest("tbody").querySelectorAll("[tabindex='0']")) stop.tabIndex = -1;
      button.tabIndex = 0;
      button.focus();
      return;
    }
  }
}
