/* exported SiteFigures, SiteChanges, callLabel, stackList, changeCell */
/* global html, histogramTable, formatCount, formatSize, formatSeconds, formatShare, formatChange,
   formatterOf, estimated, fitName, sum, words */
'use strict';

// The two kinds of sites that the explorer shows. Both keep each figure as a column, and know a
// site by its position.

const CALLERS_IN_LABEL = 5;
const CALLER_LETTERS = 36;

function callLabel(stacks, culprit) {
  const frames = stacks.framesOf(culprit);
  const [first, ...above] = frames.slice(0, frames.findIndex(({ name }) => name === 'main') + 1 || Infinity);
  const telling = above.filter((frame, i) =>
    frame.function && !frame.is_wrapper && frame.name !== frames[i].name);
  const all = telling.length ? telling : above;
  const callers = all.slice(0, CALLERS_IN_LABEL);
  if (words.showsRoot && all.length > CALLERS_IN_LABEL) {
    callers.splice(-2, 2, { name: '…' }, all[all.length - 1]);
  }
  return html('span', { class: 'code' }, html('b', {}, first.name), first.place && ` ${first.place}`,
    html('span', { class: 'muted' }, callers.map(frame => ` < ${fitName(frame.name, CALLER_LETTERS)}`)));
}

function stackList(stacks, stack, isComplete = true) {
  const item = frame => html('li', { class: frame.is_wrapper ? 'muted' : null },
    frame.function || frame.name, ' ',
    html('span', { class: 'muted', title: frame.file || frame.module },
      frame.place || (frame.function && frame.module && frame.module.split('/').pop()),
      frame.is_inlined && ' (inlined)'));
  return html('div', { class: 'stack' }, html('h3', {}, words.stack),
    html('ol', { class: 'code' }, stacks.framesOf(stack).map(item)),
    !isComplete && html('p', { class: 'muted' }, 'Its outer frames could not be read.'));
}

function changeCell(before, after, format) {
  const change = before === null || after === null ? null : after - before;
  return html('span', { class: ['less', 'muted', 'more'][Math.sign(change) + 1] },
    formatChange(change, format));
}

function siteColumn(stacks, sites, badge) {
  return {
    title: words.site, wide: true,
    key: site => stacks.frameOf(sites.culprit[site]).name,
    cell: site => {
      const text = badge(site);
      return [text && html('span', { class: 'badge' }, text), callLabel(stacks, sites.culprit[site])];
    },
  };
}

function hashOf(text) {
  let hash = 0;
  for (let i = 0; i < text.length; i++) hash = (hash * 31 + text.charCodeAt(i)) % 9973;
  return hash;
}

// The sites of one process. They have margins if they come from a sample.
class SiteFigures {
  constructor(stacks, sites) {
    Object.assign(this, { stacks, sites });
    // The modules with the most frames get the first hues, so that they differ the most.
    const counts = new Map();
    for (const { module } of stacks.frames) counts.set(module, (counts.get(module) || 0) + 1);
    this.modules = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a));
  }

  marked(format) {
    return this.sites.margin_percent ? estimated(format) : format;
  }

  has(metric) {
    return this.sites[metric.name].some(Boolean);
  }

  widths(metric) {
    return this.sites[metric.name];
  }

  weigh(metric) {
    this.metric = metric;
    this.whole = sum(this.widths(metric));
  }

  paint({ frame, parent }) {
    if (!parent || frame.is_wrapper) return { hue: 215, saturation: 14 };
    const hues = [28, 205, 140, 50, 350, 175, 85];
    const hue = hues[this.modules.indexOf(frame.module) % hues.length];
    return { hue: hue + hashOf(frame.name) % 17 - 8, saturation: 55 + hashOf(frame.name) % 23 };
  }

  describe({ weight }) {
    const amount = this.marked(formatterOf(this.metric))(weight);
    return `${amount}, ${formatShare(weight, this.whole)} of the ${this.metric.title}`;
  }

  leadingColumns() {
    const { sites } = this;
    const growth = site => sites.growth_bytes_per_minute[site];
    return [
      { title: '#', key: site => -sites.number[site], cell: site => String(sites.number[site]) },
      siteColumn(this.stacks, sites, site =>
        growth(site) > 0 && `grows ${this.marked(formatSize)(growth(site))}/min`),
    ];
  }

  metricColumn(metric) {
    const values = this.sites[metric.name];
    return { key: site => values[site], cell: site => this.marked(formatterOf(metric))(values[site]) };
  }

  margins(site, metrics) {
    const { sites } = this;
    const figure = ({ name }) => sites[name][site];
    const margin = ({ name }) => sites.margin_percent && sites.margin_percent[name][site];
    return metrics.filter(metric => figure(metric) && margin(metric)).map(metric =>
      html('p', {}, `~${formatterOf(metric)(figure(metric))} ±${margin(metric)}% `,
        html('span', { class: 'muted' }, metric.title)));
  }

  detail(site, metrics) {
    const { sites } = this;
    const histogram = (title, colour, pairs, format) => {
      const bins = pairs.flatMap((from, i) => (i % 2 ? [] : [{ from, count: pairs[i + 1] }]));
      return bins.length > 0 && [html('h3', {}, title), histogramTable([{ colour, bins }], format)];
    };
    const formatNs = ns => formatSeconds(ns / 1e9);
    const meanSize = Math.floor(sites.allocations[site] === null
      ? sites.live_bytes[site] / sites.live_blocks[site]
      : sites.allocated_bytes[site] / sites.allocations[site]);
    return html('div', {}, stackList(this.stacks, sites.stack[site], sites.stack_complete[site]),
      html('aside', {}, this.margins(site, metrics),
        html('p', {}, meanSize && `The average block is ${formatSize(meanSize)}. `,
          `${words.liveBlocks}: ${this.marked(formatCount)(sites.live_blocks[site])}.`,
          sites.oldest_live_seconds[site] &&
            ` The oldest has lived ${formatSeconds(sites.oldest_live_seconds[site])}.`,
          sites.pinned_bytes[site] &&
            ` They keep ${formatSize(sites.pinned_bytes[site])} of free heap resident.`),
        histogram('Sizes', 'blue', sites.sizes[site], formatSize),
        histogram('Lifetimes of freed blocks', 'green', sites.lifetimes_ns[site], formatNs)));
  }
}

// The sites of two profiles, matched. sites.old and sites.new hold the columns of figures.
class SiteChanges {
  constructor(stacks, sites) {
    Object.assign(this, { stacks, sites, onlyChanges: true });
  }

  has(metric) {
    return [this.sites.old, this.sites.new].some(side => side[metric.name].some(Boolean));
  }

  change(metric, site) {
    const before = this.sites.old[metric.name][site];
    const after = this.sites.new[metric.name][site];
    return before === null || after === null ? 0 : after - before;
  }

  // The larger of the two figures gives room to what is gone as well as to what is new.
  widths(metric) {
    const before = this.sites.old[metric.name];
    return this.sites.new[metric.name].map((after, site) =>
      (this.onlyChanges ? Math.abs(this.change(metric, site)) : Math.max(before[site], after)));
  }

  weigh(metric, weighValues) {
    const known = values => values.map((value, site) =>
      (this.sites.old[metric.name][site] === null || this.sites.new[metric.name][site] === null ? 0 : value));
    this.metric = metric;
    this.before = weighValues(known(this.sites.old[metric.name]));
    this.after = weighValues(known(this.sites.new[metric.name]));
  }

  paint(box) {
    if (box.change === undefined) box.change = box.total(this.after) - box.total(this.before);
    const strength = Math.sqrt(Math.abs(box.change) / box.weight) || 0;
    return { hue: box.change > 0 ? 2 : 215, saturation: 6 + 84 * strength };
  }

  describe(box) {
    const format = formatterOf(this.metric);
    const [before, after] = [box.total(this.before), box.total(this.after)];
    return [changeCell(before, after, format), ` ${this.metric.title}`,
      !this.onlyChanges && `, from ${format(before)} to ${format(after)}`];
  }

  leadingColumns() {
    const { sites } = this;
    return [siteColumn(this.stacks, sites, site =>
      (!sites.old.sites[site] && 'new') || (!sites.new.sites[site] && 'gone'))];
  }

  metricColumn(metric) {
    return {
      key: site => Math.abs(this.change(metric, site)),
      cell: site => changeCell(this.sites.old[metric.name][site], this.sites.new[metric.name][site],
        formatterOf(metric)),
    };
  }

  detail(site, metrics) {
    const line = metric => {
      const [before, after] = [this.sites.old, this.sites.new]
        .map(side => formatterOf(metric)(side[metric.name][site]));
      return html('p', {}, `${before} → ${after} `, html('span', { class: 'muted' }, metric.title));
    };
    return html('div', {}, stackList(this.stacks, this.sites.stack[site]),
      html('aside', {}, metrics.map(line)));
  }
}
