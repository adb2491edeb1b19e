/* exported comparisonSections */
/* global html, section, listSection, textColumn, findingList, linkButton, callLabel, changeCell,
   changeColumn, formatCount, formatSize, formatterOf, words */
'use strict';

// The sections of a diff, but for its sites.

const REGRESSIONS_AT_TOP = 5;

function figureFormat(name) {
  return name.includes('bytes') ? formatSize : formatCount;
}

function figureTitle(name) {
  return name[0].toUpperCase() + name.slice(1).replace(/_/g, ' ').replace('rss', 'RSS');
}

function showsLeaks({ name }) {
  return name === 'live_bytes' || name === 'lost_bytes';
}

// The sites that grew most in the opening metric, then the worst in each other metric. A new leak
// may allocate no more than before.
function largestRegressions(model, { metrics, metric: opening }) {
  const regressions = [];
  const add = (metric, count) => regressions.push(...model.grownSites(metric).slice(0, count)
    .filter(site => !regressions.some(listed => listed.site === site)).map(site => ({ site, metric })));
  add(metrics.find(({ name }) => name === opening), REGRESSIONS_AT_TOP);
  for (const metric of [...metrics.filter(showsLeaks), ...metrics]) add(metric, 1);
  return regressions;
}

function regressionList(model, regressions, reveal) {
  const { stacks, sites } = model;
  return [html('h2', {}, 'Largest regressions'),
    html('ul', { class: 'findings regressions' }, regressions.map(({ site, metric }) => html('li', {},
      html('b', {}, changeCell(...model.figures(metric, site), formatterOf(metric))), ` ${metric.title}: `,
      callLabel(stacks, sites.culprit[site]), ' ',
      linkButton(() => reveal(sites.number[site], metric.name), 'Show'))))];
}

// For a diff in which no site grew. The RSS of two runs is hardly ever the same.
function verdict(model, { metrics, totals, regions, holders, kinds }) {
  const { peak_rss_bytes: rssChange, ...heapChanges } = totals.change;
  const isSame = heapChanges.live_bytes === 0 && !Object.values(heapChanges).some(Boolean) &&
    !metrics.some(each => model.differs(each)) && ![regions, holders, kinds].some(changed => changed.length);
  if (isSame) return `Nothing changed${rssChange ? ' in the heap. Only the peak of RSS differs' : ''}.`;
  return model.sites.stack.length > 0 && `No ${words.site.toLowerCase()} grew.`;
}

function changesSection(diff, model, reveal) {
  const regressions = largestRegressions(model, diff);
  return html('section', { id: 'findings', 'data-name': 'Findings' }, html('h1', {}, diff.title),
    regressions.length ? regressionList(model, regressions, reveal) : html('h2', {}, verdict(model, diff)),
    findingList(diff.findings));
}

function totalsSection({ old: before, new: after }) {
  const row = name => html('tr', {}, html('td', { class: 'label' }, figureTitle(name)),
    [before, after].map(side => html('td', {}, figureFormat(name)(side[name]))),
    html('td', {}, changeCell(before[name], after[name], figureFormat(name))));
  return section({ name: 'Totals' }, html('table', { class: 'totals' },
    html('tr', {}, ['', 'Old', 'New', 'Change'].map(title => html('th', {}, title))),
    Object.keys(after).filter(name => before[name] || after[name]).map(row)));
}

// The first two go before the sites, and the others after them.
function comparisonSections(diff, model, reveal) {
  const changes = (name, nameTitle, items, figures) => listSection(name, items, [
    textColumn(nameTitle, item => item.name),
    ...figures.map(figure => ({
      title: figureTitle(figure),
      ...changeColumn(item => [item.old[figure], item.new[figure]], figureFormat(figure)),
    })),
  ]);
  return [changesSection(diff, model, reveal), totalsSection(diff.totals),
    changes('Regions', 'Region', diff.regions, ['allocated_bytes', 'allocations', 'peak_bytes', 'passes']),
    changes('Holders', 'Holder', diff.holders, ['bytes', 'blocks']),
    changes('Kinds', 'Kind', diff.kinds, ['bytes', 'blocks', 'lost_bytes', 'lost_blocks'])];
}
