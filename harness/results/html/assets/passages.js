// One text of a transcript: a prompt, a reply, a file with its diagnostics.

const FOLDED_LINES = 12;
const FOLDED_CHARACTERS = 1100;
const ONE_LINE_OF_JSON = 60;

// Indents token by token. Parsing and printing again would round long numbers and drop repeated keys.
function indented(text) {
  if (text.length < ONE_LINE_OF_JSON || text.includes("\n") || !/^[[{]/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = (change) => "\n" + "  ".repeat((depth += change));
  return text.replace(/"(?:[^"\\]|\\.)*"|\[[^[\]{}"]*\]|\{\}|[[\]{},:]| +/g, (token) => {
    if (token === "{" || token === "[") return token + newline(1);
    if (token === "}" || token === "]") return newline(-1) + token;
    if (token === ",") return token + newline(0);
    return token === ":" ? ": " : token.trim();
  });
}

// White space at the end is dropped, unless it may be the very thing that differs.
function linesOf(text, isExact) {
  const trimmed = text.trimEnd();
  const end = isExact ? text.slice(trimmed.length).replace(/\s/g, (space) => (space === "\n" ? "↵" : "␣")) : "";
  return (indented(trimmed) + end).split("\n");
}

// What a program said about each line of a file: "main.gd:3", 'main.py", line 3' or "main.c(3".
function diagnostics(file, output) {
  const found = new Map();
  const lines = output.split("\n").map((line) => line.trim());
  lines.forEach((line, index) => {
    const at = line.lastIndexOf(file);
    if (at < 0 || /[\w.-]/.test(line[at - 1] ?? "")) return;
    const number = Number(line.slice(at + file.length).match(/^(?::|\(|", line )(\d+)/)?.[1]);
    // Godot gives the cause on the line before the place, and Python at the very end.
    const cause = /^at:/i.test(line) ? lines[index - 1] : line.startsWith('File "') ? lines.findLast(Boolean) : line;
    if (number && !found.has(number)) found.set(number, cause || line);
  });
  return found;
}

function highlighted(line, query) {
  const parts = query ? line.split(query) : [line];
  return parts.map((part, index) => (index % 2 ? element("mark", {}, part) : part));
}

// Marks the words between what a line shares, at its start and its end, with the other run's line.
function changedWords(line, other) {
  const [words, others] = [line, other].map((text) => text.split(/(\s+|[",:])/));
  const shortest = Math.min(words.length, others.length);
  let [start, end] = [0, 0];
  while (start < shortest && words[start] === others[start]) start++;
  while (end < shortest - start && words.at(-1 - end) === others.at(-1 - end)) end++;
  end = words.length - end;
  const [before, changed, after] = [[0, start], [start, end], [end]].map((span) => words.slice(...span).join(""));
  return [before, changed && element("b", {}, changed), after];
}

// For each line that the other text lacks, the line that stands in its place there, if one does.
function changedLines(lines, others) {
  const lacking = (these, those) => {
    const left = new Map();
    for (const line of those) left.set(line, (left.get(line) ?? 0) + 1);
    return these.flatMap((line, index) => {
      const spare = left.get(line) ?? 0;
      left.set(line, spare - 1);
      return spare > 0 ? [] : [index];
    });
  };
  const [ours, theirs] = [lacking(lines, others), lacking(others, lines)];
  return new Map(ours.map((index, nth) => [index, ours.length === theirs.length ? others[theirs[nth]] : undefined]));
}

function passage(label, text, { role, output, other, query }) {
  const isExact = role === "answer value" || (other !== text && other?.trimEnd() === text.trimEnd());
  const lines = linesOf(text, isExact);
  const notes = role === "file" ? diagnostics(label, output) : new Map();
  const changed = other === undefined || other === text ? new Map() : changedLines(lines, linesOf(other, isExact));
  const rows = lines.map((line, index) => {
    const [note, instead] = [notes.get(index + 1), changed.get(index)];
    const classes = `line${note ? " faulty" : ""}${changed.has(index) ? " changed" : ""}`;
    const words = instead === undefined ? highlighted(line, query) : changedWords(line, instead);
    return [element("div", { class: classes }, words), note && element("div", { class: "diagnostic" }, note)];
  });
  const body = element("div", { class: `text ${role}` }, rows);
  const isLong = lines.length > FOLDED_LINES + 2 || text.length > FOLDED_CHARACTERS;
  const mustShow = notes.size || changed.size || body.querySelector("mark");
  const fold = element("button", { class: "fold", "aria-expanded": "true" });
  fold.onclick = () => {
    const folded = body.classList.toggle("folded");
    fold.textContent = folded ? `Show all ${lines.length > 1 ? count(lines.length, "line") : "of it"}` : "Show less";
    fold.setAttribute("aria-expanded", !folded);
  };
  if (isLong && !mustShow) fold.onclick();
  const shape = lines.length === 1 && text.length < 100 && role !== "file" ? "passage short" : "passage";
  return element(
    "div",
    { class: shape },
    label && element("div", { class: "label" }, label),
    body,
    isLong && !mustShow && fold,
  );
}
