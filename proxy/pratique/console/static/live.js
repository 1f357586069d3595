// Keeps a page's #live part current, and says so when the page can no longer be believed.
// Where a moving button could be pressed by mistake, a change is only announced.
const EVERY = 5;
const PATIENCE = 10;

const keys = (part) => [...part.querySelectorAll("[data-key]")].map((each) => each.dataset.key).join();
const livePart = () => document.querySelector("#live[data-live]");
let answeredAt = new Date();

function update(live, fresh) {
  if (live.dataset.live === "tell") {
    document.getElementById("stale").hidden = keys(fresh) === keys(live);
  } else if (!fresh.isEqualNode(live) && getSelection().isCollapsed) {
    const focused = live.contains(document.activeElement) && document.activeElement;
    const links = (part) => [...part.querySelectorAll("a")].filter((each) => each.href === focused.href);
    const successor = focused && links(fresh)[links(live).indexOf(focused)];
    // A keyboard user keeps their place. If the new part lacks it, the old one stays for now.
    if (focused && !successor) return;
    live.replaceWith(fresh);
    if (successor) successor.focus({ preventScroll: true });
  }
}

// Returns the name of the trouble, if there is any.
async function refresh(live) {
  const answer = await fetch(live ? location.href : "/api/v1/session", {
    headers: { "X-CSRF-Token": document.querySelector("[name=csrf]").value },
    signal: AbortSignal.timeout(PATIENCE * 1000),
  });
  if (!answer.ok) return answer.status === 401 ? "signed-out" : "failing";
  document.getElementById("waiting").textContent = Number(answer.headers.get("X-Waiting-Calls")) || "";
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("live");
  if (live?.isConnected && fresh) update(live, fresh);
  answeredAt = new Date();
}

async function check() {
  if (document.hidden) return;
  const trouble = await refresh(livePart()).catch(() => "unreachable");
  for (const note of document.querySelectorAll("[data-trouble]")) {
    note.querySelector("time").textContent = `${answeredAt.toISOString().slice(11, 19)} UTC`;
    note.hidden = note.dataset.trouble !== trouble;
  }
}

async function follow() {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, (livePart()?.dataset.every ?? EVERY) * 1000));
    await check();
  }
}

// A form that is sent while nothing answers would leave the page, and lose what was typed.
addEventListener("submit", (event) => {
  if (document.querySelector("[data-trouble=unreachable]:not([hidden])")) event.preventDefault();
});
// The second click of a double click could repeat a decision, or land on a button of the next page.
addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("button")) event.preventDefault();
});
// A browser may keep the page as it is, for its Back button.
addEventListener("pagehide", () => document.getElementById("done")?.remove());
document.addEventListener("visibilitychange", check);
follow();
