// One text of a transcript: a prompt, a reply, a file with its diagnostics.

const FOLDED_LINES = 12;
const FOLDED_CHARACTERS = 1100;
const ONE_LINE_OF_JSON = 60;
const MOST_LINE_PAIRS = 4_000_000;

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
function linesOf({ text, diagnostics: isFile }, isExact) {
  const trimmed = text.trimEnd();
  const end = isExact ? text.slice(trimmed.length).replace(/\s/g, (space) => (space === "\n" ? "↵" : "␣")) : "";
  return ((isFile ? trimmed : indented(trimmed)) + end).split("\n");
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

// The places of each text's lines that are outside the longest sequence that both have, so a line that moved is one.
function unshared(lines, others) {
  if (lines.length * others.length > MOST_LINE_PAIRS) {
    const lacking = (these, those) => [...these.keys()].filter((index) => !those.has(these[index]));
    return [lacking(lines, new Set(others)), lacking(others, new Set(lines))];
  }
  // longest[i][j] is the length of that sequence from lines[i] and others[j] on.
  const longest = Array.from({ length: lines.length + 1 }, () => new Uint16Array(others.length + 1));
  for (let i = lines.length - 1; i >= 0; i--)
    for (let j = others.length - 1; j >= 0; j--)
      longest[i][j] =
        lines[i] === others[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
  const [ours, theirs] = [[], []];
  for (let i = 0, j = 0; i < lines.length || j < others.length;) {
    if (lines[i] === others[j]) [i, j] = [i + 1, j + 1];
    else if (j === others.length || longest[i + 1]?.[j] >= longest[i][j + 1]) ours.push(i++);
    else theirs.push(j++);
  }
  return [ours, theirs];
}

// For each line that changed, the line that stands in its place in the other text, if one does.
function changedLines(lines, others) {
  const [ours, theirs] = unshared(lines, others);
  return new Map(ours.map((index, nth) => [index, ours.length === theirs.length ? others[theirs[nth]] : undefined]));
}

// `other` is the same passage in the other run of a pair.
function passage(own, { role, other, query }) {
  const { label, text, diagnostics, numbers } = own;
  const differs = other && other.text !== text;
  const isExact = role === "answer value" || (differs && other.text.trimEnd() === text.trimEnd());
  const lines = linesOf(own, isExact);
  const changed = differs ? changedLines(lines, linesOf(other, isExact)) : new Map();
  const rows = lines.map((line, index) => {
    const number = diagnostics && (numbers ? numbers[index] : index + 1);
    const [note, instead] = [diagnostics?.[number], changed.get(index)];
    const attributes = {
      class: classes("line", note && "faulty", changed.has(index) && "changed"),
      "data-number": number,
    };
    const words = instead === undefined ? highlighted(line, query) : changedWords(line, instead);
    return [element("div", attributes, words), note && element("div", { class: "diagnostic" }, note)];
  });
  const body = element("div", { class: `text ${role}` }, rows);
  const isLong = lines.length > FOLDED_LINES + 2 || text.length > FOLDED_CHARACTERS;
  const mustShow = body.querySelector(".faulty, .changed, mark");
  const fold = element("button", { class: "fold", "aria-expanded": "true" });
  fold.onclick = () => {
    const folded = body.classList.toggle("folded");
    fold.textContent = folded ? `Show all ${lines.length > 1 ? count(lines.length, "line") : "of it"}` : "Show less";
    fold.setAttribute("aria-expanded", !folded);
  };
  if (isLong && !mustShow) fold.onclick();
  const isShort = lines.length === 1 && text.length < 100 && !diagnostics;
  return element(
    "div",
    { class: classes("passage", isShort && "short"), "data-label": label },
    label && element("div", { class: "label" }, label),
    body,
    isLong && !mustShow && fold,
  );
}
