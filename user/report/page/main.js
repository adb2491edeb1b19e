/* global html, Stacks, Explorer, SiteFigures, SiteChanges, findingList, overviewSection,
   memorySections, listSections, comparisonSections, formatSize */
'use strict';

const data = JSON.parse(document.getElementById('data').textContent);
const stacks = new Stacks(data.stacks);
const choice = document.getElementById('process');
let explorer = null;

// Only metrics that have something to show are offered; the user's last choice comes first.
function explore(model) {
  const metrics = data.metrics.filter(metric => model.has(metric));
  const wanted = explorer ? explorer.metric.name : data.metric;
  explorer = metrics.length
    ? new Explorer(model, metrics, metrics.find(({ name }) => name === wanted) || metrics[0]) : null;
  return explorer ? explorer.sections : [];
}

function show(title, sections) {
  const shown = sections.flat().filter(Boolean);
  document.title = `${title} - heaptap`;
  document.getElementById('report').replaceChildren(...shown);
  document.getElementById('contents').replaceChildren(...shown.map(({ id, dataset }) =>
    html('a', { href: `#${id}` }, dataset.name)));
}

// A finding about the whole trace may name a site of another process.
function revealSite(number) {
  const index = data.processes.findIndex(({ sites }) => sites.number.includes(number));
  if (index < 0) return;
  if (index !== choice.selectedIndex) {
    choice.selectedIndex = index;
    showProcess(data.processes[index]);
  }
  if (explorer) explorer.revealNumber(number);
}

function showProcess(process) {
  const [timeline, ...figures] = memorySections(process, data);
  show(process.name, [
    overviewSection(process, data, revealSite), timeline,
    data.has_stacks && explore(new SiteFigures(stacks, process.sites)), figures,
    listSections(process, stacks),
  ]);
}

function showProfile() {
  for (const { name, pid, totals, untraced_reason: untraced } of data.processes) {
    const about = untraced ? 'not traced' : `peak ${formatSize(totals.peak_bytes)}`;
    choice.append(html('option', {}, `${name} (${pid}), ${about}`));
  }
  choice.hidden = data.processes.length < 2;
  choice.addEventListener('change', () => showProcess(data.processes[choice.selectedIndex]));
  if (data.processes.length) showProcess(data.processes[0]);
  else show('No process', [html('section', {}, 'The profile has no process.', findingList(data.findings))]);
}

function showComparison() {
  const [overview, regions] = comparisonSections(data);
  show(data.title, [overview, explore(new SiteChanges(stacks, data.sites)), regions]);
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
  if (explorer) explorer.flame.draw();
}

function switchTheme() {
  setTheme(document.documentElement.dataset.theme === 'light');
}

function handleKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches('input, select')) return;
  const action = {
    t: switchTheme,
    ...explorer && {
      '/': () => explorer.searchBox.focus(),
      m: () => explorer.chooseNextMetric(),
      i: () => explorer.invertButton.click(),
    },
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

const darkPreference = matchMedia('(prefers-color-scheme: dark)');
setTheme(darkPreference.matches);
darkPreference.addEventListener('change', ({ matches }) => setTheme(matches));
document.getElementById('theme').addEventListener('click', switchTheme);
document.addEventListener('keydown', handleKey);
if (data.processes) showProfile();
else showComparison();
