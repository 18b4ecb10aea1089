// Every node is built here, from text, so nothing that a model wrote is ever parsed as markup.

const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en");
const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const classes = (...names) => names.filter(Boolean).join(" ");
const spoken = (status) => status.replaceAll("_", " ");

function element(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return fill(node, ...children);
}

function fill(node, ...children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

// The page's data is gzipped JSON in base64. A block is unpacked when it is first needed.
async function unpack(id) {
  const binary = atob(byId(id).textContent);
  const bytes = new Uint8Array(binary.length);
  // Many times quicker than Uint8Array.from, which a search would wait for.
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// The address holds the whole view, so that Back, reload and a copied link all come to the same place.
const address = () => new URLSearchParams(location.hash.slice(1));

function go(changes, { replace = false } = {}) {
  const next = address();
  for (const [key, value] of Object.entries(changes)) {
    if (value) next.set(key, value);
    else next.delete(key);
  }
  history[replace ? "replaceState" : "pushState"](
    null,
    "",
    location.href.split("#")[0] + (next.size ? `#${next}` : ""),
  );
  return render();
}

byId("theme").onclick = () => {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
};
