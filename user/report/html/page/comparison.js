/* exported comparisonSections */
/* global html, section, Table, findingList, changeCell, formatCount, formatSize */
'use strict';

// The sections of a diff, but for its sites: those that go before them, and those that go after.
function comparisonSections({ title, findings, totals, regions, holders, kinds }) {
  const formatOf = name => (name.includes('bytes') ? formatSize : formatCount);
  const wordsOf = name => name.replace(/_/g, ' ').replace('rss', 'RSS');
  const names = Object.keys(totals.new).filter(name => totals.old[name] || totals.new[name]);
  const row = (heading, cell) => html('tr', {}, html('th', {}, heading),
    names.map(name => html('td', {}, cell(name))));
  const overview = html('section', { id: 'totals', 'data-name': 'Totals' }, html('h1', {}, title),
    findingList(findings),
    html('div', { class: 'scroll' }, html('table', {},
      html('tr', {}, html('th'), names.map(name => html('th', {}, wordsOf(name)))),
      row('Old', name => formatOf(name)(totals.old[name])),
      row('New', name => formatOf(name)(totals.new[name])),
      row('Change', name => changeCell(totals.old[name], totals.new[name], formatOf(name))))));

  const changes = (name, nameTitle, items, figures) => {
    const columns = [
      { title: nameTitle, wide: true, key: item => item.name, cell: item => item.name },
      ...figures.map(figure => ({
        title: wordsOf(figure),
        key: item => Math.abs(item.new[figure] - item.old[figure]),
        cell: item => changeCell(item.old[figure], item.new[figure], formatOf(figure)),
      })),
    ];
    return items.length && section({ name }, new Table(columns, items, columns[1]).element);
  };
  return [overview,
    changes('Regions', 'Region', regions, ['allocated_bytes', 'allocations', 'peak_bytes', 'passes']),
    changes('Holders', 'Holder', holders, ['bytes', 'blocks']),
    changes('Kinds', 'Kind', kinds, ['bytes', 'blocks', 'lost_bytes', 'lost_blocks'])];
}
