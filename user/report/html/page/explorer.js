/* exported Explorer */
/* global html, section, setPressed, Box, Search, FlameGraph, Table, searchResults, formatCount,
   formatShare, sum, words */
'use strict';

const MATCH_PAINT = { hue: 290, saturation: 90 };
const NO_ZOOM = { zoom: [], inverted_zoom: [] };
const SHORT_TITLES = {
  allocations: 'Allocations',
  allocated_bytes: 'Allocated',
  get live_bytes() { return words.live; },
  bytes_at_peak: 'At peak',
  temporary: 'Temporary',
  lost_bytes: 'Lost',
};

function zoomKey(inverted) {
  return inverted ? 'inverted_zoom' : 'zoom';
}

// The flame graph and the table of sites, which follow the view's metric, search and zoom.
// The model is a SiteFigures or a SiteChanges, and `opening` names the metric to show at first.
// A zoom that was made with the graph the other way up still applies: it limits the graph's sites.
class Explorer {
  constructor({ model, metrics, opening, view, lists }) {
    Object.assign(this, { model, metrics, opening, view, lists, inputs: {} });
    this.allSites = Array.from(model.sites.stack.keys());
    this.metricColumns = new Map(metrics.map(each =>
      [each, { title: SHORT_TITLES[each.name], ...model.metricColumn(each) }]));
    this.table = new Table([...model.leadingColumns(), ...this.metricColumns.values()], [],
      this.metricColumns.get(metrics[0]), {
        detail: site => model.detail(site, metrics),
        toggled: sites => view.change({ site: sites.map(site => model.sites.number[site]) }),
      });
    this.scope = html('p', { class: 'muted' });
    this.outcome = html('div', { class: 'outcome', 'aria-live': 'polite' });
    this.flame = new FlameGraph(this);
    this.sections = [
      section({ name: 'Flame graph', title: words.flame }, this.toolbar(), this.outcome, model.legend(),
        this.flame.element),
      section({ name: words.sites }, this.scope, this.table.element),
    ];
  }

  toolbar() {
    const { view } = this;
    const button = (label, changes, title = null) =>
      html('button', { type: 'button', title, click: () => view.change(changes(view.state)) }, label);
    this.metricButtons = this.metrics.map(({ name, title }) =>
      button(SHORT_TITLES[name], () => ({ metric: name }), title));
    this.changesButton = button('Only changes', ({ unchanged }) => ({ unchanged: !unchanged }));
    this.invertButton = button('Invert', ({ invert }) => ({ invert: !invert }), words.invert);
    this.resetButton = button('Reset zoom', () => NO_ZOOM);
    this.searchBox = html('input', {
      type: 'search', placeholder: words.search, 'aria-label': 'Search', autocomplete: 'off',
      input: () => view.typeSearch(this.searchBox.value.trim()),
    });
    return html('div', { class: 'toolbar' }, this.metricButtons, this.searchBox,
      this.model.isComparison && this.changesButton, this.invertButton, this.resetButton);
  }

  // Whether a step of update() has other inputs than the last time.
  isOutdated(step, ...inputs) {
    const last = this.inputs[step];
    this.inputs[step] = JSON.stringify(inputs);
    return last !== this.inputs[step];
  }

  update() {
    const { state } = this.view;
    const named = wanted => this.metrics.find(({ name }) => name === wanted);
    this.metric = named(state.metric) || named(this.opening) || this.metrics[0];
    const graph = [this.metric.name, state.invert, state.unchanged, state[zoomKey(!state.invert)]];
    const zoom = state[zoomKey(state.invert)];

    this.updateToolbar(state);
    if (this.isOutdated('search', state.search)) {
      this.search = state.search ? new Search(this.model.stacks, state.search) : null;
      for (const list of this.lists) list.filter(this.search);
    }
    if (this.isOutdated('graph', graph)) this.rebuild(state);
    if (this.isOutdated('sites', graph, zoom, state.search)) {
      this.flame.show(this.root.descend(zoom));
      this.listSites();
    }
    this.table.setOpened(state.site.map(number => this.model.sites.number.indexOf(Number(number)))
      .filter(site => site >= 0));
  }

  updateToolbar(state) {
    this.metricButtons.forEach((button, i) => setPressed(button, this.metrics[i] === this.metric));
    setPressed(this.changesButton, !state.unchanged);
    setPressed(this.invertButton, state.invert);
    this.resetButton.disabled = !this.isZoomed();
    if (this.searchBox.value.trim() !== state.search) this.searchBox.value = state.search;
  }

  isZoomed() {
    return Object.keys(NO_ZOOM).some(key => this.view.state[key].length);
  }

  // Inverted, the graph starts from the culprits: nobody wants all of it under operator new.
  startsOf(inverted) {
    return inverted ? this.model.sites.culprit : this.model.sites.stack;
  }

  graphOf(values, inverted) {
    const { stacks } = this.model;
    return Box.root({ stacks, inverted, weights: stacks.weigh(this.startsOf(inverted), values, !inverted) });
  }

  // A test of whether a site's stack passes through the box.
  passesThrough(box) {
    if (!box || !box.parent) return () => true;
    const [covered, starts] = [box.coveredStacks(), this.startsOf(box.graph.inverted)];
    return site => covered[starts[site]];
  }

  rebuild(state) {
    const otherZoom = state[zoomKey(!state.invert)];
    this.onlyChanges = this.model.isComparison && !state.unchanged;
    this.widths = this.model.widths(this.metric, this.onlyChanges);
    this.limit = otherZoom.length ? this.graphOf(this.widths, !state.invert).descend(otherZoom) : null;
    this.isInGraph = this.passesThrough(this.limit);
    const graphOf = values =>
      this.graphOf(values.map((value, site) => (this.isInGraph(site) ? value : 0)), state.invert);
    this.model.weigh(this.metric, graphOf);
    this.root = graphOf(this.widths);
  }

  listSites() {
    const { search, widths, flame: { top }, model: { sites } } = this;
    const isInZoom = this.passesThrough(top);
    const matching = this.allSites.filter(site =>
      (!this.onlyChanges || widths[site]) && (!search || search.stacks[sites.stack[site]]));
    const shown = matching.filter(site => this.isInGraph(site) && isInZoom(site));
    const figureColumn = this.metricColumns.get(this.metric);
    const through = [this.limit, top].filter(box => box && box.parent).map(box => box.frame.name);

    if (this.isOutdated('order', this.metric.name)) this.table.show(shown, figureColumn, false);
    else this.table.show(shown);
    this.scope.textContent = `${formatCount(shown.length)} ` +
      (shown.length === 1 ? words.site : words.sites).toLowerCase() +
      (through.length ? ` through ${through.join(' and ')}` : '') +
      (search ? ` matching "${search.text}"` : '') +
      `, ${formatShare(sum(shown.map(site => widths[site])), sum(widths))} of the graph`;
    const notes = [
      (search || this.limit) && `${this.scope.textContent}.`,
      search && matching.length > shown.length &&
        `The zoom hides ${formatCount(matching.length - shown.length)} more.`,
      ...this.shortZooms().map(zoom => `The zoom on ${zoom[zoom.length - 1]} has no ` +
        `${this.onlyChanges ? 'change in ' : ''}${this.metric.title} here.`),
      !this.root.weight && `No ${words.site.toLowerCase()} changed in ${this.metric.title}.`,
    ].filter(Boolean);
    const lists = [{ element: this.sections[1], table: this.table, figureColumn }, ...this.lists];
    this.outcome.replaceChildren(html('p', {}, notes.join(' ')),
      html('div', {}, search && lists.map(searchResults)));
  }

  // The view keeps a zoom that this process or metric has only a part of.
  shortZooms() {
    return [this.flame.top, this.limit].filter(Boolean).flatMap(({ depth, graph }) => {
      const zoom = this.view.state[zoomKey(graph.inverted)];
      return depth < zoom.length ? [zoom] : [];
    });
  }

  paint(box) {
    const paint = this.model.paint(box);
    if (!this.search) return paint;
    const { frame } = this.model.stacks;
    const isMatch = box.parent && box.nodes.some(node => this.search.frames[frame[node]]);
    return isMatch ? MATCH_PAINT : { hue: paint.hue, saturation: paint.saturation / 4 };
  }

  describe(box) {
    const { frame } = box;
    return [
      html('div', { class: 'code' }, html('b', {}, frame.name), ' ',
        html('span', { class: 'muted' }, frame.file || frame.module)),
      html('div', {}, this.model.describe(box)),
    ];
  }

  zoomTo(box) {
    this.view.change({ [zoomKey(box.graph.inverted)]: box.names() });
  }

  chooseNextMetric() {
    this.metricButtons[(this.metrics.indexOf(this.metric) + 1) % this.metrics.length].click();
  }

  // Undoes one thing: the search that is being typed, or else the zoom, the search, the open sites.
  escape() {
    const { view } = this;
    const isAtSearch = document.activeElement === this.searchBox;
    this.searchBox.blur();
    if (isAtSearch && view.state.search) view.change({ search: '' });
    else if (this.isZoomed()) view.change(NO_ZOOM);
    else view.change(view.state.search ? { search: '' } : { site: [] });
  }

  // Opens a site under the given metric. A search or a zoom is cleared only if it hides the site.
  reveal(number, metric) {
    const { view, model: { sites } } = this;
    const site = sites.number.indexOf(number);
    const link = location.href;
    const change = changes => view.change(changes, { amends: location.href !== link });
    change({ metric, site: [...new Set([...view.state.site, String(number)])] });
    if (this.search && !this.search.stacks[sites.stack[site]]) change({ search: '' });
    if (!this.table.items.includes(site) || this.shortZooms().length) change(NO_ZOOM);
    this.table.reveal(site);
  }

  // The element that a link to this view is about, if any.
  subject() {
    const { metric, search, invert } = this.view.state;
    return this.table.lastOpenRow() || ((metric || search || invert || this.isZoomed()) && this.sections[0]);
  }
}
