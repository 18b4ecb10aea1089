// The panel that shows one case's timeline, and several runs' side by side.

const KIND_SYMBOLS = { chat: "✦", exec: "$", http: "⇄", call: "ƒ", rejected: "↻", score: "#", artifact: "▤" };

const board = await unpack("board");
const isPair = board.runs.length === 2 && !board.is_group;
// Of something that each run has, the part that a row describes: all but a pair's baseline.
const subjects = (byRun) => (isPair ? byRun.slice(-1) : byRun);
const symbol = (status) =>
  element("i", { class: status, "aria-hidden": "true" }, status ? (board.symbols[status] ?? "…") : "–");
const badge = (status) =>
  element("span", { class: `badge ${status}` }, status in board.symbols && symbol(status), spoken(status));

const runName = ({ letter, name }) => letter && [element("span", { class: "letter" }, letter), board.is_group && name];

// A cost is a list of amounts: empty if no model answered, and unknown if any is null.
function dollars(amounts) {
  if (!amounts.length || amounts.includes(null)) return amounts.length ? "unknown" : "";
  const total = sum(amounts);
  const digits = total > 0 && total < 1 ? { maximumSignificantDigits: 3 } : {};
  return total.toLocaleString("en", { style: "currency", currency: "USD", ...digits }).replace(/\.\d$/, "$&0");
}

const blocks = [];

// The first cases of the board have transcripts: a sample for each repeat.
async function samplesOf(row) {
  if (row.rank >= board.transcripts) return null;
  const number = Math.floor(row.rank / board.block);
  return (await (blocks[number] ??= unpack(`block-${number}`)))[row.rank % board.block];
}

const isTroubled = (event) => ![undefined, "passed", "not_applicable"].includes(event?.tone);
const eventSymbol = ({ kind, tone }) => (kind !== "rejected" && board.symbols[tone]) || KIND_SYMBOLS[kind];

// `run` is given where the line has an event of each.
function eventView(event, other, run, query) {
  if (!event) return element("div", { class: "event absent" });
  const { kind, tone, notes = [] } = event;
  const comparable = other?.kind === kind && other.step === event.step ? other : {};
  const passages = (part, roleOf) =>
    (event[part] ?? []).map((own, index) => {
      const match = comparable[part]?.[index];
      return passage(own, { role: roleOf(own), query, other: match?.label === own.label && match });
    });
  const parameters = () => {
    const other = comparable.parameters && { text: comparable.parameters };
    const body = passage({ text: event.parameters }, { role: "ask", query, other });
    const open = Boolean(body.querySelector(".changed, mark"));
    return element("details", { open: open && "" }, element("summary", {}, "parameters"), body);
  };
  return element(
    "div",
    { class: classes("event", kind, tone && `toned ${tone}`) },
    element("i", { "aria-hidden": "true" }, eventSymbol(event)),
    element(
      "header",
      {},
      run && element("div", { class: "whose" }, runName(run)),
      element("h3", {}, highlighted(`${kind} ${event.title}`, query)),
      element(
        "p",
        {},
        event.step && element("span", { class: "step" }, highlighted(event.step, query)),
        element("span", { class: "muted" }, highlighted(notes.join(" · "), query)),
      ),
    ),
    passages("asked", ({ diagnostics }) => (diagnostics ? "file" : "ask")),
    passages("answered", ({ label }) => (kind === "verdict" && label ? "answer value" : "answer")),
    event.parameters && parameters(),
  );
}

// A line holds an event of each run, or one event that both of a pair had.
function momentView(line, isTarget, query) {
  // What every run of a group was asked stands once, so that their answers stand side by side under it.
  const asked = line.map((event) => JSON.stringify(event?.asked));
  const isOneQuestion = board.is_group && line[0]?.asked && new Set(asked).size === 1;
  const question = isOneQuestion && {
    kind: line[0].kind,
    title: line[0].title,
    step: line[0].step,
    asked: line[0].asked,
  };
  const events = line.map((event, side) =>
    eventView(
      question ? { ...event, asked: [] } : event,
      isPair && line[1 - side],
      line.length > 1 && board.runs[side],
      query,
    ),
  );
  return element(
    "div",
    { class: classes("moment", isTarget && "target") },
    question && element("div", { class: "question" }, eventView(question, null, null, query)),
    element("div", { class: "sides" }, events),
  );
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
  const note = `${count(sample.left_out, "event")} left out in the middle of this case; --all keeps every event.`;
  return [sample.left_out && element("p", { class: "note" }, note), views];
}

// A mark for each event, to see the case's shape and to jump about in it. Only trouble is a stop for Tab.
function outlineView(sample) {
  return sample.lines.map((line, index) => {
    const event = subjects(line).find(isTroubled) ?? line.findLast(Boolean);
    const isTrouble = isTroubled(event);
    const title = `${event.kind} ${event.title}${event.step ? ` (${event.step})` : ""}`;
    const onclick = () => {
      const moment = byId("timeline").querySelectorAll(".moment")[index];
      moment.closest("details")?.setAttribute("open", "");
      moment.scrollIntoView();
    };
    const look = classes(event.tone, isTrouble && "trouble", isPair && line.length > 1 && "differs");
    return element(
      "button",
      { class: look, title, "aria-label": title, tabindex: !isTrouble && -1, onclick },
      eventSymbol(event),
    );
  });
}

function showSides(statuses, costs) {
  const side = ({ answered_by: who, ...run }, index) =>
    element(
      "div",
      {},
      runName(run),
      statuses[index] ? badge(statuses[index]) : "did not finish, or did not run",
      costs[index].length && element("span", { class: "cost" }, `cost ${dollars(costs[index])}`),
      who && element("span", { class: who.includes("scripted") ? "scripted" : "muted" }, `Answered by ${who}`),
    );
  fill(byId("sides"), board.runs.map(side));
}

function showSample(row, samples, sample, column, query) {
  const tab = (each) =>
    element(
      "button",
      {
        class: `chip ${each.statuses.at(-1)}`,
        "aria-pressed": String(each === sample),
        onclick: () => go({ repeat: String(each.repeat) }, { replace: true }),
      },
      each.statuses.map(symbol),
      `repeat ${each.repeat}`,
    );
  const hadFocus = byId("repeats").contains(document.activeElement);
  fill(byId("repeats"), samples.length > 1 && samples.map(tab));
  if (hadFocus) byId("repeats").querySelector("[aria-pressed=true]").focus();
  showSides(sample.statuses, row.costs);
  fill(byId("outline"), outlineView(sample));
  const timeline = fill(byId("timeline"), timelineView(sample, column, query));
  timeline.scrollTop = 0;
  // A verdict comes after what led to it, so that is kept in view above it.
  const [first] = ["mark", ".parting", ".target"].map((kind) => timeline.querySelector(kind)).filter(Boolean);
  first?.scrollIntoView({ block: first.matches(".parting") ? "start" : "center" });
}

function showNoTranscript(id, row) {
  const command = `harness show ${board.runs.at(-1).run_id} '${id.replaceAll("'", "'\\''")}'`;
  for (const part of ["sides", "repeats", "outline"]) fill(byId(part));
  if (row) showSides(row.statuses, row.costs);
  const [isCut, absent] = [board.cases.length < board.every_case, `This report has no case “${id}”.`];
  const words = row ? "This transcript is left out, to keep the report small. To read it:" : absent;
  fill(
    byId("timeline"),
    element("p", {}, words, !row && isCut && " If it is one of those left out, this shows it:"),
    (row || isCut) && passage({ text: command }, { role: "ask" }),
  );
}

// The repeat that was asked for, or else the one that most needs a look.
function chosenSample(samples, repeat, column, query) {
  const failsThere = (line) => fills(line, column) && subjects(line).some(isTroubled);
  const preferences = [
    (sample) => String(sample.repeat) === repeat,
    (sample) => query && mentions(sample, query),
    (sample) => column && sample.lines.some(failsThere),
    (sample) => new Set(sample.statuses).size > 1,
    (sample) => sample.statuses.at(-1) !== "passed",
    () => true,
  ];
  return preferences.map((wanted) => samples.find(wanted)).find(Boolean);
}

function mentions(sample, query) {
  const inEvent = ({ kind, title, step = "", notes = [], parameters = "", asked = [], answered = [] }) =>
    [`${kind} ${title}`, step, notes.join(" · "), parameters].some((text) => query.test(text)) ||
    [...asked, ...answered].some(({ label, text }) => query.test(`${label} ${text}`));
  return sample.lines.some((line) => line.some((event) => event && inEvent(event)));
}
