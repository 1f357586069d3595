// Keeps a page's #live part current. Where a moving button could be pressed by mistake, it only says so.
const keys = (part) => [...part.querySelectorAll("[data-key]")].map((each) => each.dataset.key).join();

async function refresh(live) {
  const answer = await fetch(location.href, { headers: { "X-CSRF-Token": document.querySelector("[name=csrf]").value } });
  const fresh = new DOMParser().parseFromString(await answer.text(), "text/html").getElementById("live");
  if (!fresh) return;
  if (live.dataset.live === "tell") {
    document.getElementById("stale").hidden = keys(fresh) === keys(live);
  } else if (fresh.innerHTML !== live.innerHTML && !live.contains(document.activeElement) && getSelection().isCollapsed) {
    live.replaceWith(fresh);
  }
}

async function follow() {
  for (let live; (live = document.querySelector("#live[data-live]")); ) {
    await new Promise((wake) => setTimeout(wake, live.dataset.every * 1000));
    if (!document.hidden) await refresh(live).catch(() => {});
  }
}

follow();
