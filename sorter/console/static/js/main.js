// The entry point: navigation, the banner, and routing by the URL fragment.

import { createBanner } from "./components/banner.js";
import { showError } from "./components/dialogs.js";
import { createIcon } from "./components/icons.js";
import { createLanguageSelect, createSessionButton, createSignInForm } from "./components/sign-in.js";
import { createElement, setChildren } from "./dom.js";
import { translate } from "./i18n.js";
import { session, startStatusPolling } from "./line-state.js";
import { createBatchesPage } from "./pages/batches.js";
import { createFruitPage } from "./pages/fruit.js";
import { createLivePage } from "./pages/live.js";
import { createRecipesPage } from "./pages/recipes.js";
import { createSetupPage } from "./pages/setup.js";
import { createTeachPage } from "./pages/teach.js";

const PAGE_FACTORIES = {
  live: createLivePage,
  batches: createBatchesPage,
  recipes: createRecipesPage,
  fruit: createFruitPage,
  teach: createTeachPage,
  setup: createSetupPage,
};
const logo = createElement("img", { src: "icon.svg", alt: "sorter" });

async function startApp() {
  await startStatusPolling();
  const createLink = (page) => createElement("a", { href: `#${page}` }, createIcon(page), translate(`page.${page}`));
  const links = Object.keys(PAGE_FACTORIES).map(createLink);
  const main = createElement("main");
  const footer = createElement("div.nav-footer", createSessionButton(), createLanguageSelect());
  setChildren(document.body, createElement("nav", logo, links, footer), createBanner(), main);

  let abortController;
  async function showPage() {
    const [requestedPage, requestedTab] = location.hash.slice(1).split("/");
    const page = Object.hasOwn(PAGE_FACTORIES, requestedPage) ? requestedPage : "live";
    abortController?.abort();
    const { signal } = (abortController = new AbortController());
    for (const link of links) link.ariaCurrent = link.hash === `#${page}` ? "page" : null;
    setChildren(main);
    const content = await PAGE_FACTORIES[page](signal, requestedTab);
    if (!signal.aborted) setChildren(main, content);
  }
  addEventListener("hashchange", () => showPage().catch(showError));
  await showPage().catch(showError);
}

if (session.right !== "none") await startApp();
else setChildren(document.body, createElement("div.sign-in.card", logo, createSignInForm(), createLanguageSelect()));
