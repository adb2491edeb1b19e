/* exported SiteChanges, changeCell, changeColumn */
/* global html, siteColumn, stackList, formatChange, formatPercentChange, formatterOf */
'use strict';

const GROWN_HUE = 2;
const SHRUNK_HUE = 215;

// Null unless both figures were measured.
function changeOf(before, after) {
  return before === null || after === null ? null : after - before;
}

function changeCell(before, after, format) {
  const change = changeOf(before, after);
  return html('span', { class: ['less', 'muted', 'more'][Math.sign(change) + 1] },
    formatChange(change, format), change && [' ', html('small', {}, formatPercentChange(before, after))]);
}

// figures(item) gives the old figure and the new. The column sorts the largest growth first.
function changeColumn(figures, format) {
  return { key: item => changeOf(...figures(item)), cell: item => changeCell(...figures(item), format) };
}

// The sites of two profiles, matched, for an Explorer. sites.old and sites.new hold the columns of figures.
class SiteChanges {
  constructor(stacks, sites) {
    this.isComparison = true;
    this.stacks = stacks;
    this.sites = { ...sites, number: sites.stack.map((_, site) => site + 1) };
  }

  has(metric) {
    return [this.sites.old, this.sites.new].some(side => side[metric.name].some(Boolean));
  }

  figures(metric, site) {
    return [this.sites.old[metric.name][site], this.sites.new[metric.name][site]];
  }

  changes(metric) {
    const before = this.sites.old[metric.name];
    return this.sites.new[metric.name].map((after, site) => changeOf(before[site], after));
  }

  differs(metric) {
    return this.changes(metric).some(Boolean);
  }

  // The largest growth comes first.
  grownSites(metric) {
    const changes = this.changes(metric);
    return [...changes.keys()].filter(site => changes[site] > 0).sort((a, b) => changes[b] - changes[a]);
  }

  // The larger of the two figures gives room to what is gone as well as to what is new.
  widths(metric, onlyChanges) {
    return this.changes(metric).map((change, site) =>
      (onlyChanges ? Math.abs(change) : Math.max(...this.figures(metric, site))));
  }

  // graphOf(values) gives the root of a graph whose sites have those values.
  weigh(metric, graphOf) {
    const changes = this.changes(metric);
    this.metric = metric;
    [this.before, this.after] = [this.sites.old, this.sites.new].map(side =>
      graphOf(side[metric.name].map((value, site) => (changes[site] === null ? 0 : value))));
  }

  legend() {
    const entry = (hue, saturation, text) => html('span', {},
      html('span', { class: 'swatch', style: `color: hsl(${hue}, ${saturation}%, ` +
        'calc(var(--flame-lightness) * 1%))' }), text);
    return html('div', { class: 'legend' }, entry(GROWN_HUE, 90, 'Grew'), entry(SHRUNK_HUE, 90, 'Shrank'),
      entry(SHRUNK_HUE, 6, 'The same, or changes that cancel out'),
      html('span', { class: 'muted' },
        'A box is as wide as its changes. Without "Only changes", it is as wide as its larger figure.'));
  }

  paint(box) {
    if (box.change === undefined) {
      box.change = box.total(this.after.graph.weights) - box.total(this.before.graph.weights);
    }
    const strength = Math.sqrt(Math.abs(box.change) / box.weight) || 0;
    return { hue: box.change > 0 ? GROWN_HUE : SHRUNK_HUE, saturation: 6 + 84 * strength };
  }

  // A box may leave out the sites that did not change, so its figures come from whole graphs.
  describe(box) {
    const format = formatterOf(this.metric);
    const [before, after] = [this.before, this.after].map(root => root.descend(box.names()))
      .map(same => (same.depth === box.depth ? same.weight : 0));
    return [changeCell(before, after, format),
      ` ${this.metric.title}, from ${format(before)} to ${format(after)}`];
  }

  leadingColumns() {
    const { sites } = this;
    return [siteColumn(this.stacks, sites, site =>
      (!sites.old.sites[site] && 'new') || (!sites.new.sites[site] && 'gone'))];
  }

  metricColumn(metric) {
    return changeColumn(site => this.figures(metric, site), formatterOf(metric));
  }

  detail(site, metrics) {
    const line = metric => html('p', {}, this.figures(metric, site).map(formatterOf(metric)).join(' → '), ' ',
      html('span', { class: 'muted' }, metric.title));
    return html('div', {}, stackList(this.stacks, this.sites.stack[site]),
      html('aside', {}, metrics.map(line)));
  }
}
