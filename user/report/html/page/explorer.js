/* exported Explorer */
/* global html, section, toggleButton, Box, FlameGraph, Table, formatCount, formatShare, sum, words */
'use strict';

const MATCH_PAINT = { hue: 290, saturation: 90 };
const SHORT_TITLES = {
  allocations: 'Allocations',
  allocated_bytes: 'Allocated',
  get live_bytes() { return words.live; },
  bytes_at_peak: 'At peak',
  temporary: 'Temporary',
  lost_bytes: 'Lost',
};

// The flame graph and the table of sites, which follow one metric, search and zoom.
// The model is a SiteFigures or a SiteChanges.
class Explorer {
  constructor(model, metrics, metric) {
    Object.assign(this, { model, metrics, metric, inverted: false, matches: null });
    this.allSites = Array.from(model.sites.stack.keys());
    this.metricColumns = new Map(metrics.map(each =>
      [each, { title: SHORT_TITLES[each.name], ...model.metricColumn(each) }]));
    this.table = new Table([...model.leadingColumns(), ...this.metricColumns.values()], [],
      this.metricColumns.get(metric), { detail: site => model.detail(site, metrics) });
    this.scope = html('p', { class: 'muted' });
    this.flame = new FlameGraph(this);
    this.sections = [
      section({ name: 'Flame graph', title: words.flame }, this.toolbar(), this.flame.element),
      section({ name: words.sites }, this.scope, this.table.element),
    ];
    this.rebuild();
  }

  toolbar() {
    this.metricButtons = this.metrics.map(metric => html('button', {
      type: 'button', 'aria-pressed': metric === this.metric, title: metric.title,
      click: () => this.chooseMetric(metric),
    }, SHORT_TITLES[metric.name]));
    this.invertButton = toggleButton({ title: words.invert }, false,
      inverted => {
        this.inverted = inverted;
        this.rebuild();
      }, 'Invert');
    this.searchBox = html('input', {
      type: 'search', placeholder: words.search, 'aria-label': 'Search',
      input: () => this.search(this.searchBox.value.trim()),
    });
    this.resetButton = html('button', {
      type: 'button', click: () => this.flame.zoom(this.root),
    }, 'Reset zoom');
    const changesButton = this.model.onlyChanges && toggleButton({}, true, only => {
      this.model.onlyChanges = only;
      this.rebuild();
    }, 'Only changes');
    return html('div', { class: 'toolbar' }, this.metricButtons, this.searchBox, changesButton,
      this.invertButton, this.resetButton);
  }

  chooseMetric(metric) {
    this.metric = metric;
    this.metricButtons.forEach((button, i) =>
      button.setAttribute('aria-pressed', this.metrics[i] === metric));
    this.table.show([], this.metricColumns.get(metric), false);
    this.rebuild();
  }

  chooseNextMetric() {
    this.chooseMetric(this.metrics[(this.metrics.indexOf(this.metric) + 1) % this.metrics.length]);
  }

  rebuild() {
    const { model: { stacks, sites }, inverted } = this;
    // Inverted, the graph starts from the culprits: nobody wants all of it under operator new.
    const weigh = values => stacks.weigh(inverted ? sites.culprit : sites.stack, values, !inverted);
    this.widths = this.model.widths(this.metric);
    this.model.weigh(this.metric, weigh);
    this.root = Box.root({ stacks, inverted, weights: weigh(this.widths) });
    this.flame.show(this.root);
  }

  search(text) {
    this.matches = text ? this.model.stacks.search(text) : null;
    this.flame.draw();
    this.zoomed(this.flame.top);
  }

  paint(box) {
    const paint = this.model.paint(box);
    if (!this.matches) return paint;
    const { frame } = this.model.stacks;
    const isMatch = box.parent && box.nodes.some(node => this.matches.frames[frame[node]]);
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

  zoomed(box) {
    const { stack, culprit } = this.model.sites;
    const covered = box.parent && box.coveredStacks();
    const starts = this.inverted ? culprit : stack;
    const shown = this.allSites.filter(site => (!this.model.onlyChanges || this.widths[site]) &&
      (!covered || covered[starts[site]]) && (!this.matches || this.matches.stacks[stack[site]]));
    this.table.show(shown);
    this.resetButton.disabled = !box.parent;
    this.scope.textContent = `${formatCount(shown.length)} ` +
      (shown.length === 1 ? words.site : words.sites).toLowerCase() +
      (covered ? ` through ${box.frame.name}` : '') +
      (this.matches ? ` matching "${this.searchBox.value.trim()}"` : '') +
      `, ${formatShare(sum(shown.map(site => this.widths[site])), this.root.weight)} of the graph`;
  }

  revealNumber(number) {
    this.table.reveal(this.model.sites.number.indexOf(number));
  }
}
