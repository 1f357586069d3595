// Keeps each trial in the tab's history, so that Back and a reload show it again. The arguments
// stay out of the address, since they may be long or secret.
const form = document.getElementById("trial");
let latest;

async function ask() {
  const body = (latest = new URLSearchParams(new FormData(form)));
  const answer = document.getElementById("answer");
  answer.replaceChildren(Object.assign(document.createElement("p"), { textContent: "Trying the call…" }));
  const text = await fetch(form.action, { method: "POST", body }).then((reply) => reply.text()).catch(() => "");
  if (body !== latest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  const fresh = page.getElementById("answer") ?? page.querySelector("main");
  answer.replaceChildren(...(fresh?.childNodes ?? ["pratique does not answer."]));
  answer.focus({ preventScroll: true });
  if (answer.getBoundingClientRect().top < 0) answer.scrollIntoView();
}

function restore() {
  for (const [name, value] of history.state) form.elements[name].value = value;
  ask();
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const fields = [...new FormData(form)].filter(([name]) => name !== "csrf");
  if (JSON.stringify(fields) !== JSON.stringify(history.state)) history.pushState(fields, "", "/policy");
  ask();
});
history.scrollRestoration = "manual";
addEventListener("pageshow", () => history.state && restore());
addEventListener("popstate", () => (history.state ? restore() : location.hash || location.reload()));
