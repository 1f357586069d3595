// A browser sends a cookie to every port of a host, so the cookie alone opens no page. The session's
// token is kept where only this port's pages can read it, and this script asks for the page with it.
const { token, page } = document.currentScript.dataset;
if (token) {
  localStorage.setItem("token", token);
  history.replaceState(null, "", page);
}

// The request blocks, so that the page is parsed as any other is, and going back refills its forms.
const request = new XMLHttpRequest();
request.open("GET", location.href, false);
request.setRequestHeader("X-CSRF-Token", localStorage.getItem("token") ?? "none");
request.send();
document.write(request.responseText);
