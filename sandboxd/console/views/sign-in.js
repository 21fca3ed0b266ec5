import { field } from "../components/controls.js";
import { brand } from "../components/sidebar.js";
import { callout, sentence } from "../components/states.js";
import { get, signIn } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";

const FAILURES = new Map([
  ["sign_in_expired", "Signing in took too long. Start again."],
  ["no_group", "Your account is in no group that may use sandboxd. Ask an administrator."],
  ["disabled", "Your user is disabled. Ask an administrator."],
  ["oidc_down", "The identity provider does not answer. Try again, or use a token."],
  ["token_limit", "You have too many tokens. Revoke one, and try again."],
]);

/** Anyone can write a link, so its words are never shown. */
export const explain = (code) =>
  FAILURES.get(code) ?? "The identity provider did not approve this sign-in. Start again.";

export function signInPage(refusal) {
  document.title = "Sign in · sandboxd";
  const [problem, provider] = [h(".slot"), h(".slot")];
  const token = h("input", { type: "password", required: true, autocomplete: "off", autofocus: true });
  const refuse = (text) => fill(problem, callout("bad", sentence(text)));
  if (refusal) refuse(refusal);

  async function submit(event) {
    event.preventDefault();
    try {
      await signIn({ token: token.value });
      location.reload();
    } catch (error) {
      refuse(error.status === 401 ? "That token is not valid on this server." : error.message);
    }
  }

  const offer = () => [
    h("a.button", { href: "/v1/auth/login", "data-kind": "primary" }, "Continue with single sign-on"),
    h(".or", "or"),
  ];
  get("/auth/config").then(
    ({ oidc }) => oidc && fill(provider, offer()),
    () => {},
  );

  return h(
    "main.sign-in",
    brand(),
    h(
      "form.card",
      { onsubmit: submit },
      h("h1", "Sign in"),
      problem,
      provider,
      field("Token", token),
      h("button.button", { "data-kind": "primary" }, "Sign in"),
    ),
    h("p", "Or run ", h("code", "sandboxd console"), " to open this page signed in."),
  );
}
