/* exported timelineSection */
/* global section, TimeChart, formatCount, formatSize */
'use strict';

// The charts of one process. Their times count from its start.

// The samples, and two moments at which the live heap is known without one: the start and the peak.
function memoryMoments({ timeline, totals, start_seconds: start, peak_seconds: peakSeconds }) {
  const peak = { seconds: peakSeconds, live_bytes: totals.peak_bytes, isPeak: true };
  return [{ seconds: start, live_bytes: 0 }, ...peakSeconds === null ? [] : [peak], ...timeline]
    .map(moment => ({ ...moment, time: Math.max(0, moment.seconds - start) }))
    .sort((a, b) => a.time - b.time);
}

function memoryChart(process, { attached }) {
  const moments = memoryMoments(process);
  const line = (title, colour, read) => ({ title, colour, values: moments.map(read) });
  // mallinfo counts the blocks that have a mapping of their own apart from the rest.
  const withMapped = key => ({ mallinfo }) =>
    mallinfo && (mallinfo[key] === null ? null : mallinfo[key] + mallinfo.hblkhd);
  const { time } = moments.find(moment => moment.isPeak) || {};
  return new TimeChart({
    label: 'Memory over time', times: moments.map(moment => moment.time), format: formatSize,
    isBytes: true, height: 230,
    series: [
      {
        ...line(attached ? 'New blocks' : 'Live heap', 'blue', moment => moment.live_bytes),
        filled: true, peak: { value: process.totals.peak_bytes, time },
      },
      line('Allocator: in use', 'green', withMapped('uordblks')),
      line('Allocator: used and free', 'purple', withMapped('arena')),
      // The kernel does not tell when RSS peaked, and that may have been long before an attach.
      {
        ...line('RSS', 'orange', moment => moment.rss_bytes),
        peak: process.origin !== 'attach' && { value: process.memory.peak_rss_bytes },
      },
    ],
  });
}

function callsChart({ timeline, start_seconds: start }) {
  const times = timeline.map(sample => Math.max(0, sample.seconds - start));
  const span = i => times[i] - (i ? times[i - 1] : 0);
  // The last interval may be a moment, whose rate would dwarf the rest. It joins the one before.
  const perSecond = key => timeline.map((sample, i) => {
    const joins = i && i === times.length - 1 && span(i) < span(i - 1) / 2;
    const seconds = span(i) + (joins ? span(i - 1) : 0);
    const calls = sample[key] + (joins ? timeline[i - 1][key] : 0);
    return sample[key] === null || seconds <= 0 ? null : calls / seconds;
  });
  return new TimeChart({
    label: 'Calls over time', times, format: formatCount, isBytes: false, height: 110,
    series: [
      { title: 'Allocations/s', colour: 'teal', values: perSecond('allocations'), filled: true },
      { title: 'Frees/s', colour: 'grey', values: perSecond('frees') },
    ],
  });
}

function timelineSection(process, trace) {
  const { timeline } = process;
  const hasCalls = timeline.some(({ allocations, frees }) => allocations || frees);
  return timeline.length > 1 && section({ name: 'Over time' }, memoryChart(process, trace).element,
    hasCalls && callsChart(process).element);
}
