// On paper the matrix has no pages and cannot scroll: every row is drawn, in as many tables as its columns need.

// In characters.
const PAPER_WIDTH = 130;
const [NARROWEST, WIDEST] = [6, 38];

const widthOf = (texts) =>
  Math.min(
    texts.reduce((most, text) => Math.max(most, text.length + 2), NARROWEST),
    WIDEST,
  );

// The columns in groups that each fit across a page, with their widths.
function bands(rows, room) {
  const all = [];
  let used = Infinity;
  for (const { verdict, ...column } of COLUMNS) {
    const width = widthOf([
      ...rows.map((row) => column.cell(row).textContent),
      ...spoken(column.path.at(-1)[1]).split(" "),
    ]);
    if ((used += width) > room) {
      all.push([]);
      used = width;
    }
    // Without its `verdict` a heading is no button, which Chromium would leave out when it repeats the heading.
    all.at(-1).push({ ...column, width });
  }
  return all;
}

function paperView(view, rows, counted) {
  const id = { width: widthOf(rows.map((row) => `✓✓ ${row.id}`)) };
  const col = ({ width }) => Object.assign(element("col", {}), { width: `${(100 * width) / PAPER_WIDTH}%` });
  const table = (caption, lines, columns, totals) =>
    element(
      "table",
      { class: "matrix" },
      caption && element("caption", {}, caption),
      element("colgroup", {}, [id, ...columns].map(col)),
      element("thead", {}, headings(columns)),
      element(
        "tbody",
        {},
        lines.map((row) => rowView(row, columns)),
      ),
      totals && element("tfoot", {}, totals),
    );
  const filters = [...view].filter(([key]) => key in NO_FILTER).map(([key, value]) => `${filterName(key)} “${value}”`);
  const [room, remarked] = [PAPER_WIDTH - id.width, rows.filter((row) => row.flaky || about(row))];
  return [
    counted && element("p", {}, `Only the cases with ${filters.join(" and ")}.`),
    bands(rows, room).map((columns, index, { length }) =>
      table(length > 1 && `Part ${index + 1} of ${length}`, rows, columns, totalsView(counted, columns)),
    ),
    remarked.length && table("Remarks", remarked, [{ ...ABOUT, width: room }]),
  ];
}
