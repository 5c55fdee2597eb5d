// The page's URL fragment, `#SECTION?FILTERS`. It holds the explorer's filters whichever section is
// shown, so that a copied address or a reload restores both.

/** Return the section id and the query string in `fragment`. Either may be empty. */
function parseFragment(fragment) {
  const [sectionId, ...queryParts] = fragment.replace(/^#/, "").split("?");
  return { sectionId, query: queryParts.join("?") };
}

const formatFragment = (sectionId, query) => (query ? `#${sectionId}?${query}` : `#${sectionId}`);

function updateSectionLinks(query) {
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("href", formatFragment(parseFragment(link.hash).sectionId, query));
  }
}

/** Store `query` in the address and in the section links, without adding a history entry. */
function saveQuery(sectionId, query) {
  history.replaceState(null, "", formatFragment(sectionId, query));
  updateSectionLinks(query);
}

/** Call `applyQuery` and scroll to the fragment's section: now, and whenever a link is followed. */
function watchFragment(applyQuery) {
  const loadFragment = () => {
    const { sectionId, query } = parseFragment(location.hash);
    applyQuery(query);
    updateSectionLinks(query);
    const section = document.getElementById(sectionId);
    if (!section) return;
    section.tabIndex = -1;
    section.focus({ preventScroll: true });
    section.scrollIntoView();
  };
  addEventListener("hashchange", loadFragment);
  // A link to the current fragment fires no `hashchange` event.
  addEventListener("click", (event) => {
    if (event.target.closest("a[href^='#']")?.hash === location.hash) loadFragment();
  });
  loadFragment();
}

