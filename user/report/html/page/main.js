/* global html, scrollToElement, View, ProcessGroups, ProcessList, processLabel, Stacks, Explorer, List,
   SiteFigures, SiteChanges, findingList, overviewSection, notesSection, memorySections,
   listSections, comparisonSections, scanSections, useScanWords */
'use strict';

const data = JSON.parse(document.getElementById('data').textContent);
const stacks = new Stacks(data.stacks);
const view = new View();
const report = document.getElementById('report');
let explorer = null;
if (data.is_scan) useScanWords();

// Only metrics that have something to show are offered. The search also covers the parts that are lists.
function explore(model, parts) {
  const metrics = model ? data.metrics.filter(metric => model.has(metric)) : [];
  const lists = parts.filter(part => part instanceof List);
  explorer = metrics.length ? new Explorer({ model, metrics, opening: data.metric, view, lists }) : null;
  return explorer ? explorer.sections : [];
}

function revealSite(number, metric) {
  if (explorer) explorer.reveal(number, metric);
}

// A part is a section, or has one as its element.
function show(title, parts) {
  document.title = `${title} - heaptap`;
  report.replaceChildren(...parts.flat().filter(Boolean).map(part => part.element || part));
}

function sectionLink(target) {
  const click = event => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    view.change({ section: target.id });
    scrollToElement(target);
  };
  return html('a', { href: view.linkTo({ section: target.id }), click }, target.dataset.name);
}

// Makes the sections that are shown follow the view.
function update(cameByLink) {
  const sections = [...report.querySelectorAll('section[id]')];
  if (explorer) explorer.update();
  document.getElementById('contents').replaceChildren(...sections.map(sectionLink));
  const target = cameByLink &&
    (sections.find(({ id }) => id === view.state.section) || (explorer && explorer.subject()));
  if (target) scrollToElement(target);
}

function showProcess(process, processList) {
  const [timeline, ...figures] = memorySections(process, data);
  const lists = data.is_scan ? scanSections(process.scan) : listSections(process, stacks);
  show(process.name, [
    overviewSection(process, data, revealSite), processList, timeline,
    explore(data.has_stacks && new SiteFigures(stacks, process.sites), lists), figures, lists,
    notesSection(process, data),
  ]);
}

function showFailure({ message }) {
  explorer = null;
  show('Error', [html('section', {}, `This process cannot be unpacked: ${message}. `,
    'Use a newer browser, or make a page for it with --process.')]);
}

function showProfile() {
  const groups = new ProcessGroups(data.groups);
  const picker = document.getElementById('process');
  const list = new ProcessList(groups.choices, data, ({ key }) => {
    view.change({ process: key });
    scrollTo(0, 0);
  });
  let shown = null;
  picker.append(...groups.choices.map(each => html('option', { value: each.key }, processLabel(each, data))));
  picker.hidden = groups.choices.length < 2;
  picker.addEventListener('change', () => view.change({ process: picker.value }));
  view.follow(cameByLink => {
    const choice = groups.find(view.state.process);
    const replaceBy = showSections => result => {
      // The reader may have chosen again while this one was unpacked.
      if (choice !== groups.find(view.state.process)) return;
      const top = shown && !cameByLink ? scrollY : null;
      // A reload cannot restore the scrolling of a page that is still empty.
      const isLate = !shown && Boolean(choice.group.packed);
      shown = choice;
      showSections(result, !picker.hidden && list);
      update(cameByLink || isLate);
      // The page was shorter for a moment, which may have scrolled it.
      if (top !== null) scrollTo(0, top);
    };
    picker.value = choice.key;
    list.mark(choice);
    if (choice === shown) update(cameByLink);
    else groups.open(choice, replaceBy(showProcess), replaceBy(showFailure));
  });
}

function showComparison() {
  const model = new SiteChanges(stacks, data.sites);
  const [overview, totals, ...lists] = comparisonSections(data, model, revealSite);
  show(data.title, [overview, totals, explore(model, lists), lists]);
  view.follow(update);
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? 'dark' : 'light';
  if (explorer) explorer.flame.draw();
}

function switchTheme() {
  setTheme(document.documentElement.dataset.theme === 'light');
}

function handleKey(event) {
  const isTyped = event.target.matches('input') && event.key !== 'Escape';
  if (event.ctrlKey || event.metaKey || event.altKey || isTyped) return;
  const action = {
    t: switchTheme,
    ...explorer && {
      '/': () => explorer.searchBox.focus(),
      m: () => explorer.chooseNextMetric(),
      i: () => explorer.invertButton.click(),
      Escape: () => explorer.escape(),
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
if (!data.groups) showComparison();
else if (data.groups.length) showProfile();
else show('No process', [html('section', {}, 'The profile has no process.', findingList(data.findings))]);
