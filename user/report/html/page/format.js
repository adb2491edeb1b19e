/* exported formatCount, formatSize, formatSeconds, formatShare, formatChange, formatPercentChange,
   formatterOf, estimated, fitName, sum */
'use strict';

// Amounts, worded as in the text report. A figure that was not measured is null.

const COUNT_FORMAT = new Intl.NumberFormat('en-US', { maximumFractionDigits: 0 });

function formatCount(count) {
  return count === null ? 'unknown' : COUNT_FORMAT.format(count);
}

function formatScaled(amount, step, units) {
  let value = amount;
  let unit = 0;
  for (; value >= step - 0.5 && unit + 1 < units.length; unit++) value /= step;
  const digits = value < 9.95 && !Number.isInteger(value) ? 1 : 0;
  return `${value.toLocaleString('en-US', {
    minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: false,
    roundingMode: 'halfEven',
  })} ${units[unit]}`;
}

function formatSize(bytes) {
  if (bytes === null) return 'unknown';
  return formatScaled(bytes, 1024, ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB']);
}

function formatSeconds(seconds) {
  if (seconds === 0) return '0';
  if (seconds < 59.5) return formatScaled(Math.round(seconds * 1e9), 1000, ['ns', 'us', 'ms', 's']);
  const whole = Math.round(seconds);
  const pair = (large, small) => `${Math.floor(large)}${whole < 3600 ? 'm' : 'h'}` +
    `${String(Math.floor(small) % 60).padStart(2, '0')}${whole < 3600 ? 's' : 'm'}`;
  return whole < 3600 ? pair(whole / 60, whole) : pair(whole / 3600, whole / 60);
}

function formatShare(part, whole) {
  return `${(whole ? 100 * part / whole : 0).toFixed(1)}%`;
}

function formatChange(change, format) {
  if (change === null) return 'unknown';
  return change ? `${change > 0 ? '+' : '-'}${format(Math.abs(change))}` : '0';
}

function formatPercentChange(before, after) {
  if (!before) return '(from 0)';
  const percent = 100 * (after - before) / before;
  if (Math.abs(percent) < 0.05) return '(under 0.1%)';
  return `(${formatChange(percent, size => (size < 99.95 ? size.toFixed(1) : formatCount(size)))}%)`;
}

function formatterOf(metric) {
  return metric.is_bytes ? formatSize : formatCount;
}

// The same format, for figures that come from a sample.
function estimated(format) {
  return figure => (figure === null ? '' : '~') + format(figure);
}

// A name of at most so many letters. Its outer scopes go first, since they say the least.
function fitName(name, room) {
  const scopes = name.split('::');
  while (scopes.length > 1 && scopes.join('::').length > room) scopes.shift();
  const rest = scopes.join('::');
  return rest.length > room ? `${rest.slice(0, room - 1)}…` : rest;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}
