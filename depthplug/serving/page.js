// Whatever the user or the server gives is set as text, and never as markup.
const part = (id) => document.getElementById(id);
const get = async (path) => (await fetch(path)).json();
const [languages, settings] = await Promise.all([get("languages"), get("settings")]);
const described = (one) => `${one.encoder_depth}+${one.decoder_depth} layers, beam ${one.beam}`;
// The dial's first place leaves the choice to the server.
const chosen = () => settings[part("dial").value - 1];
let pending, timer;

function list(id, wanted) {
  part(id).replaceChildren(...languages.filter(wanted).map((one) => new Option(one.name, one.code)));
}

function listTargets() {
  const { targets } = languages.find((one) => one.code === part("source").value);
  list("target", (one) => targets.includes(one.code));
}

async function translate() {
  pending = new AbortController();
  const [q, source, target, api_key] = ["text", "source", "target", "key"].map((id) => part(id).value);
  const body = JSON.stringify({ q, source, target, api_key, ...chosen() });
  const headers = { "Content-Type": "application/json" };
  const started = performance.now();
  try {
    const response = await fetch("translate", { method: "POST", headers, body, signal: pending.signal });
    const answer = await response.json();
    if (response.status === 403) part("locked").hidden = false;
    part("translation").textContent = answer.translatedText ?? "";
    part("status").textContent =
      answer.error ?? `${Math.round(performance.now() - started)} ms with ${described(answer.setting)}`;
  } catch (error) {
    if (error.name !== "AbortError") part("status").textContent = "The server does not answer.";
  }
}

function changed() {
  part("setting").textContent = chosen() ? described(chosen()) : "the server's choice";
  pending?.abort();
  clearTimeout(timer);
  timer = setTimeout(translate, 200);
}

list("source", (one) => one.targets.length);
listTargets();
part("dial").max = settings.length;
part("setting").textContent = "the server's choice";
part("source").addEventListener("input", listTargets);
document.forms[0].addEventListener("input", changed);
document.forms[0].addEventListener("submit", (event) => event.preventDefault());
