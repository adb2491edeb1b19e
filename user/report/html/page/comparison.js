/* exported comparisonSections */
/* global html, section, Table, findingList, changeCell, formatCount, formatSize */
'use strict';

// The sections of a diff, but for its sites: those that go before them, and those that go after.
function comparisonSections({ title, findings, totals, regions }) {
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

  const columns = [
    { title: 'Region', wide: true, key: region => region.name, cell: region => region.name },
    ...['allocated_bytes', 'allocations', 'peak_bytes', 'passes'].map(name => ({
      title: wordsOf(name),
      key: region => Math.abs(region.new[name] - region.old[name]),
      cell: region => changeCell(region.old[name], region.new[name], formatOf(name)),
    })),
  ];
  return [overview,
    regions.length && section({ name: 'Regions' }, new Table(columns, regions, columns[1]).element)];
}
