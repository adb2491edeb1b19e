/* exported Table, figureColumn, textColumn, bar, histogramTable */
/* global html, tinted, scrollToElement, formatCount */
'use strict';

const ROWS_AT_FIRST = 25;
const MOST_EXACT_BINS = 8;

// A sortable table that builds only the rows that it shows.
// A column is { title, key(item), cell(item), wide }, and detail(item) fills an opened row.
// toggled(items) is told which rows are open whenever the reader opens or closes one.
class Table {
  constructor(columns, items, sortColumn, { detail, toggled = () => {}, rowsAtFirst = ROWS_AT_FIRST }) {
    Object.assign(this, { columns, items, detail, toggled, rowsAtFirst, opened: new Set() });
    this.headings = columns.map(column => html('th', { class: column.wide ? 'wide' : null },
      html('button', { class: 'plain', type: 'button', click: () => this.resort(column) },
        column.title)));
    this.body = html('tbody');
    this.count = html('span', { class: 'muted' });
    this.moreButton = html('button', { type: 'button', click: () => this.extend() }, 'Show more');
    this.element = html('div', {},
      html('div', { class: 'scroll' }, html('table', { class: 'rows' },
        html('thead', {}, html('tr', {}, this.headings)), this.body)),
      html('p', {}, this.count, ' ', this.moreButton));
    this.show(items, sortColumn);
  }

  resort(column) {
    if (column === this.column) this.show(this.items, column, !this.ascending);
    else this.show(this.items, column, Boolean(column.wide));
  }

  show(items, column = this.column, ascending = column === this.column && this.ascending) {
    Object.assign(this, { column, ascending, shown: 0, rows: new Map() });
    const keys = items.map(column.key);
    const sign = ascending ? 1 : -1;
    this.items = Array.from(items.keys())
      .sort((a, b) => sign * ((keys[a] > keys[b]) - (keys[a] < keys[b])))
      .map(index => items[index]);
    for (const heading of this.headings) heading.removeAttribute('aria-sort');
    this.headings[this.columns.indexOf(column)]
      .setAttribute('aria-sort', ascending ? 'ascending' : 'descending');
    this.body.replaceChildren();
    this.extend();
    this.setOpened(this.opened);
  }

  extend() {
    const end = Math.min(this.items.length, Math.max(this.rowsAtFirst, 3 * this.shown));
    const added = this.items.slice(this.shown, end).filter(item => !this.rows.has(item));
    for (const item of added) this.body.append(this.row(item));
    this.shown = end;
    this.moreButton.hidden = end === this.items.length;
    this.count.textContent = end ? `${formatCount(end)} of ${formatCount(this.items.length)}` : 'None';
    this.count.hidden = end > 0 && this.moreButton.hidden;
  }

  row(item) {
    const row = html('tr', {}, this.columns.map(({ title, wide, cell }) =>
      html('td', wide ? { class: 'wide' } : { 'data-title': title }, cell(item))));
    this.rows.set(item, row);
    if (!this.detail) return row;
    row.className = 'opens';
    row.tabIndex = 0;
    row.setAttribute('aria-expanded', false);
    row.addEventListener('click', () => this.toggle(item));
    row.addEventListener('keydown', event => {
      if (event.key !== 'Enter' && event.key !== ' ') return;
      event.preventDefault();
      this.toggle(item);
    });
    return row;
  }

  toggle(item) {
    if (!this.opened.delete(item)) this.opened.add(item);
    this.setOpened(this.opened);
    this.toggled([...this.opened]);
  }

  // Null if the table does not have the item. One that lies beyond the rows shown is put first.
  rowOf(item) {
    if (!this.rows.has(item) && this.items.includes(item)) this.body.prepend(this.row(item));
    return this.rows.get(item) || null;
  }

  setOpened(items) {
    this.opened = new Set(items);
    this.opened.forEach(item => this.rowOf(item));
    this.rows.forEach((row, item) => {
      const isOpen = this.opened.has(item);
      if (isOpen === row.classList.contains('open')) return;
      row.setAttribute('aria-expanded', row.classList.toggle('open'));
      if (!isOpen) row.nextSibling.remove();
      else {
        row.after(html('tr', {},
          html('td', { class: 'detail', colspan: this.columns.length }, this.detail(item))));
      }
    });
  }

  lastOpenRow() {
    return this.rowOf([...this.opened].pop());
  }

  reveal(item) {
    const row = this.rowOf(item);
    if (row && this.detail && !this.opened.has(item)) this.toggle(item);
    if (row) scrollToElement(row);
  }
}

function figureColumn(title, key, format) {
  return { title, key, cell: item => format(key(item)) };
}

function textColumn(title, key) {
  return { title, key, cell: key, wide: true };
}

function bar(value, scale, colour) {
  return value > 0 &&
    html('div', { class: 'bar', style: `${tinted(colour)} width: max(1px, ${100 * value / scale}%)` });
}

// A row is { label, values }, with a count for each { title, colour } series.
function barTable(series, rows) {
  const largest = Math.max(...rows.flatMap(row => row.values));
  return html('table', { class: 'bars' },
    series.length > 1 && html('tr', {}, html('th'),
      series.map(({ title }) => [html('th', {}, title), html('th')])),
    rows.map(row => html('tr', {}, html('td', { class: 'label' }, row.label),
      row.values.map((value, i) => [
        html('td', {}, formatCount(value)),
        html('td', { class: 'track' }, bar(value, largest, series[i].colour)),
      ]))));
}

// Each series has bins of { from, count }. Many bins are gathered by powers of two.
function histogramTable(series, formatBound) {
  const exact = new Set(series.flatMap(({ bins }) => bins.map(bin => bin.from))).size <= MOST_EXACT_BINS;
  const powerBelow = from => (from ? 2 ** Math.floor(Math.log2(from)) : 0);
  const rows = new Map();
  series.forEach(({ bins }, i) => {
    for (const bin of bins) {
      const from = exact ? bin.from : powerBelow(bin.from);
      if (!rows.has(from)) {
        rows.set(from, { from, label: `from ${formatBound(from)}`, values: series.map(() => 0) });
      }
      rows.get(from).values[i] += bin.count;
    }
  });
  return barTable(series, [...rows.values()].sort((a, b) => a.from - b.from));
}
