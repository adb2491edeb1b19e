/* exported View */
'use strict';

// What the reader has chosen. It is kept in the URL's fragment, so that a link, a reload and Back
// all restore it: #sites&process=4242&metric=live_bytes&zoom=main&zoom=parse&site=3

const OPENING_STATE = {
  section: '',
  process: '',
  metric: '',
  search: '',
  invert: false,
  unchanged: false, // of a diff: also show the sites that did not change
  zoom: [], // names, from the outermost caller inwards
  inverted_zoom: [], // names, from the function that allocates outwards
  site: [], // the numbers of the open sites
};

function stateOf(fragment) {
  const parameters = new URLSearchParams(fragment);
  const read = (key, opening) => {
    if (Array.isArray(opening)) return parameters.getAll(key);
    return opening === false ? parameters.has(key) : parameters.get(key) || '';
  };
  return {
    ...Object.fromEntries(Object.entries(OPENING_STATE).map(([key, opening]) => [key, read(key, opening)])),
    section: fragment.match(/^[^&=]*(?=&|$)|/)[0],
  };
}

function fragmentOf({ section, ...choices }) {
  const parameters = new URLSearchParams(Object.entries(choices).flatMap(([key, values]) =>
    [values].flat().filter(Boolean).map(value => [key, value])));
  return [section, String(parameters)].filter(Boolean).join('&');
}

// Controls only ever change the view, and the page only ever follows it.
class View {
  // Calls show() now and after each change. Its argument is true if the reader came by a link.
  follow(show) {
    const read = () => {
      // Where the browser has been before, it restores the scrolling itself.
      const isNew = !history.state;
      history.replaceState('seen', '');
      Object.assign(this, { show, state: stateOf(location.hash.slice(1)), isTyping: false });
      show(isNew);
    };
    addEventListener('popstate', read);
    read();
  }

  linkTo(changes) {
    return `#${fragmentOf({ ...this.state, section: '', ...changes })}`;
  }

  // Makes a step in the browser's history, unless it amends the last step.
  change(changes, { amends = false } = {}) {
    const link = this.linkTo(changes);
    if (link === this.linkTo({ section: this.state.section })) return;
    history[amends ? 'replaceState' : 'pushState']('seen', '', link);
    Object.assign(this, { state: stateOf(link.slice(1)), isTyping: false });
    this.show(false);
  }

  // All the letters of a search are one step.
  typeSearch(search) {
    if (search === this.state.search) return;
    this.change({ search }, { amends: this.isTyping });
    this.isTyping = true;
  }
}
