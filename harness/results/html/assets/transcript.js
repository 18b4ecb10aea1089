// The panel that shows one case's timeline, and a pair's side by side.

const KIND_SYMBOLS = { chat: "✦", exec: "$", http: "⇄", call: "ƒ", rejected: "↻", score: "#", artifact: "▤" };

const board = await unpack("board");
const isPair = board.runs.length === 2;
const symbol = (status) =>
  element("i", { class: status, "aria-hidden": "true" }, status ? (board.symbols[status] ?? "…") : "–");
const badge = (status) =>
  element("span", { class: `badge ${status}` }, status in board.symbols && symbol(status), spoken(status));

const blocks = [];

// The first cases of the board have transcripts: a sample for each repeat.
async function samplesOf(row) {
  if (row.rank >= board.transcripts) return null;
  const number = Math.floor(row.rank / board.block);
  return (await (blocks[number] ??= unpack(`block-${number}`)))[row.rank % board.block];
}

const eventSymbol = ({ kind, tone }) => (kind !== "rejected" && board.symbols[tone]) || KIND_SYMBOLS[kind];

function eventView(event, other, query) {
  if (!event) return element("div", { class: "event absent" });
  const { kind, tone, notes = [], answered = [] } = event;
  const comparable = other?.kind === kind && other.step === event.step ? other : {};
  const output = answered.map(([, text]) => text).join("\n");
  const passages = (part, roleOf) =>
    (event[part] ?? []).map(([label, text], index) => {
      const [otherLabel, otherText] = comparable[part]?.[index] ?? [];
      return passage(label, text, {
        role: roleOf(label, index),
        output,
        query,
        other: otherLabel === label ? otherText : undefined,
      });
    });
  const parameters = () => {
    const differ = comparable.parameters !== undefined && comparable.parameters !== event.parameters;
    const body = passage("", event.parameters, { role: "ask", query, other: comparable.parameters });
    const open = differ || Boolean(body.querySelector("mark"));
    return element("details", { open: open && "" }, element("summary", {}, "parameters"), body);
  };
  return element(
    "div",
    { class: `event ${kind}${tone ? ` toned ${tone}` : ""}` },
    element("i", { "aria-hidden": "true" }, eventSymbol(event)),
    element(
      "header",
      {},
      element("h3", {}, highlighted(`${kind} ${event.title}`, query)),
      element(
        "p",
        {},
        event.step && element("span", { class: "step" }, highlighted(event.step, query)),
        element("span", { class: "muted" }, notes.join(" · ")),
      ),
    ),
    passages("asked", (_, index) => (kind === "exec" && index > 0 ? "file" : "ask")),
    event.parameters && parameters(),
    passages("answered", (label) => (kind === "verdict" && label ? "answer value" : "answer")),
  );
}

// A line holds an event of each run, or one event that both had.
function momentView(line, isTarget, query) {
  const events = line.map((event, side) => eventView(event, line[1 - side], query));
  return element("div", { class: isTarget ? "moment target" : "moment" }, events);
}

// Whether a line holds a verdict of a column of the matrix.
const fills = (line, column) => line.some((event) => event && board.columns[event.column] === column);

function timelineView(sample, column, query) {
  const views = [];
  let alike = null;
  sample.lines.forEach((line, index) => {
    const isTarget = column && fills(line, column);
    const moment = momentView(line, isTarget, query);
    if (index === sample.parts_at) {
      views.push(element("p", { class: "parting" }, "The runs first part here: ", element("strong", {}, sample.cause)));
      alike = null;
    }
    if (!isPair || line.length === 2) {
      views.push(moment);
      alike = null;
      return;
    }
    if (!alike) views.push((alike = element("details", { class: "alike" }, element("summary", {}))));
    alike.append(moment);
    alike.firstChild.textContent = `${count(alike.children.length - 1, "event")} alike in both runs`;
    alike.open ||= Boolean(isTarget || moment.querySelector("mark")) || sample.parts_at == null;
  });
  const note = `${count(sample.left_out, "event")} in the middle of this case are left out; --all keeps them.`;
  return [sample.left_out && element("p", { class: "note" }, note), views];
}

// A mark for each event, to see the case's shape and to jump about in it. Only trouble is a stop for Tab.
function outlineView(sample) {
  return sample.lines.map((line, index) => {
    const event = line.findLast(Boolean);
    const isTrouble = ![undefined, "passed", "not_applicable"].includes(event.tone);
    const title = `${event.kind} ${event.title}${event.step ? ` (${event.step})` : ""}`;
    const onclick = () => {
      const moment = byId("timeline").querySelectorAll(".moment")[index];
      moment.closest("details")?.setAttribute("open", "");
      moment.scrollIntoView();
    };
    const classes = [event.tone, isTrouble && "trouble", line.length > 1 && "differs"].filter(Boolean).join(" ");
    return element(
      "button",
      { class: classes, title, "aria-label": title, tabindex: !isTrouble && -1, onclick },
      eventSymbol(event),
    );
  });
}

function showSides(statuses) {
  const side = ({ letter, answered_by: who }, index) =>
    element(
      "div",
      {},
      letter && element("span", { class: "letter" }, letter),
      statuses[index] ? badge(statuses[index]) : "did not finish, or did not run",
      who && element("span", { class: who.includes("scripted") ? "scripted" : "muted" }, `Answered by ${who}`),
    );
  fill(byId("sides"), board.runs.map(side));
}

function showSample(samples, sample, column, query) {
  const tab = (each) =>
    element(
      "button",
      {
        class: `chip ${each.statuses.at(-1)}`,
        "aria-pressed": String(each === sample),
        onclick: () => showSample(samples, each, column, query),
      },
      each.statuses.map(symbol),
      `repeat ${each.repeat}`,
    );
  const hadFocus = byId("repeats").contains(document.activeElement);
  fill(byId("repeats"), samples.length > 1 && samples.map(tab));
  if (hadFocus) byId("repeats").querySelector("[aria-pressed=true]").focus();
  showSides(sample.statuses);
  fill(byId("outline"), outlineView(sample));
  const timeline = fill(byId("timeline"), timelineView(sample, column, query));
  timeline.scrollTop = 0;
  // A verdict comes after what led to it, so that is kept in view above it.
  const [first] = ["mark", ".parting", ".target"].map((kind) => timeline.querySelector(kind)).filter(Boolean);
  first?.scrollIntoView({ block: first.matches(".parting") ? "start" : "center" });
}

async function showCase(row, column, query) {
  const samples = await samplesOf(row);
  byId("case-id").textContent = row.id;
  if (!byId("case").open) byId("case").showModal();
  if (!samples) {
    const command = `harness show ${board.runs.at(-1).id} '${row.id.replaceAll("'", "'\\''")}'`;
    showSides(row.statuses);
    fill(byId("repeats"));
    fill(byId("outline"));
    fill(
      byId("timeline"),
      element("p", {}, "This transcript is left out, to keep the report small. To read it:"),
      passage("", command, { role: "ask" }),
    );
    return;
  }
  const failsThere = (line) => fills(line, column) && line.at(-1)?.tone !== "passed";
  const preferences = [
    (sample) => query && mentions(sample, query),
    (sample) => column && sample.lines.some(failsThere),
    (sample) => sample.statuses[0] !== sample.statuses.at(-1),
    (sample) => sample.statuses.at(-1) !== "passed",
    () => true,
  ];
  showSample(samples, preferences.map((wanted) => samples.find(wanted)).find(Boolean), column, query);
}

function mentions(sample, query) {
  const inEvent = ({ title, step = "", parameters = "", asked = [], answered = [] }) =>
    [title, step, parameters].some((text) => query.test(text)) ||
    [...asked, ...answered].some(([, text]) => query.test(text));
  return sample.lines.some((line) => line.some((event) => event && inEvent(event)));
}
