// The episode player. report/player.py makes its data. Users' text goes into the page only as text nodes.
"use strict";

const COLUMNS = ["time", "x", "y", "yaw", "linear", "angular", "clearance"];
const FILTERS = ["outcome", "failure", "hit", "place"];
const DASHES = ["none", "7 4", "2 4", "7 4 2 4"];
const FULL_RANGE = 0xffff;
const WHOLE_MAP_M = 16; // A larger map is shown only round the episode.
const CLEARANCE_M = 3; // The top of the clearance chart; more would flatten the part that matters.
const ENDINGS = {
  "Goal": { colour: "green", shape: "M-.7 0a.7 .7 0 1 0 1.4 0a.7 .7 0 1 0 -1.4 0" },
  "Collision": { colour: "vermilion", shape: "M-1 -1L1 1M-1 1L1 -1" },
  "Time limit": { colour: "blue", shape: "M-1 -1H1V1H-1z" },
};

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("episodes").textContent);
let shown = null; // The open episode, unpacked.
let step = 0;
let timer = null;
let moving = []; // Each draws one thing at a step.

// Reading the data

function unpack(text, Kind) {
  return new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
}

function unpackTrack(track, number) {
  const side = data.sides[number];
  const values = unpack(track.rows, Float32Array);
  const bins = unpack(track.bins, Uint16Array);
  const rows = Array.from({ length: values.length / COLUMNS.length }, (_, i) => ({
    ...Object.fromEntries(COLUMNS.map((name, column) => [name, values[i * COLUMNS.length + column]])),
    bins: Array.from(bins.subarray(i * side.bins, (i + 1) * side.bins), (bin) => (bin / FULL_RANGE) * side.max_range_m),
  }));
  // The player counts in the shortest of the sides' steps, and one of this side's lasts `pace` of those.
  const pace = side.step_s / Math.min(...data.sides.map((each) => each.step_s));
  const rowAt = (wanted) => Math.min(Math.floor(wanted / pace + 1e-6), rows.length - 1);
  const at = (wanted) => rows[rowAt(wanted)];
  const last = Math.ceil((rows.length - 1) * pace - 1e-6);
  return { ...track, side, rows, pace, rowAt, at, last, dashes: DASHES[number % DASHES.length] };
}

function ending(track) {
  const hit = track.hit && `${track.outcome === "Collision" ? "hit" : "touched"} ${track.hit}`;
  return [track.outcome, track.failure.toLowerCase(), hit].filter(Boolean).join(", ");
}

// Drawing

function draw(parent, kind, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", kind);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

const line = (points) => `M${points.join(" ")}`;
const area = (rings) => rings.map((ring) => `${line(ring)}z`).join("");

function trackLine(parent, track, attributes) {
  const style = { class: `stroked ${track.side.colour}`, "stroke-width": 2, "stroke-dasharray": track.dashes };
  return draw(parent, "path", { ...style, ...attributes });
}

// Empties an svg, and returns a group in which y points up.
function frame(svg, [x0, y0, x1, y1]) {
  svg.replaceChildren();
  svg.setAttribute("viewBox", [x0, -y1, x1 - x0, y1 - y0].join(" "));
  return draw(svg, "g", { transform: "scale(1 -1)" });
}

function drawWorld(group) {
  draw(group, "path", { class: "filled ink", opacity: 0.15, d: area(data.overhangs) });
  draw(group, "path", { class: "filled ink", d: area(data.walls) });
}

function stageLimits() {
  const [x0, y0, x1, y1] = data.bounds;
  const points = [shown.goal, ...shown.tracks.flatMap((track) => track.rows.map((row) => [row.x, row.y]))];
  const whole = Math.max(x1 - x0, y1 - y0) <= WHOLE_MAP_M;
  if (whole) points.push([x0, y0], [x1, y1]);
  const border = whole ? 0.3 : 3;
  const extreme = (pick, axis) => points.map((point) => point[axis]).reduce((a, b) => pick(a, b));
  const left = extreme(Math.min, 0) - border;
  const bottom = extreme(Math.min, 1) - border;
  const right = extreme(Math.max, 0) + border;
  const top = extreme(Math.max, 1) + border;
  return [left, bottom, right, top];
}

function drawStage() {
  const limits = stageLimits();
  const group = frame(byId("stage"), limits);
  const [x0, y0, x1, y1] = limits;
  let grid = "";
  for (let x = Math.ceil(x0); x < x1; x++) grid += `M${x} ${y0}V${y1}`;
  for (let y = Math.ceil(y0); y < y1; y++) grid += `M${x0} ${y}H${x1}`;
  draw(group, "path", { class: "stroked ink", opacity: 0.15, d: grid });
  drawWorld(group);
  draw(group, "path", { class: "filled orange", d: area(shown.boxes) });
  const [cx, cy] = shown.goal;
  draw(group, "circle", { class: "filled green", opacity: 0.7, cx, cy, r: data.sides[0].goal_distance_m });
  shown.tracks.forEach((track) => drawRobot(group, track));
  const places = unpack(shown.mover_places, Float32Array); // By step, then by mover.
  shown.movers.forEach((mover, number) => {
    draw(group, "path", { class: "stroked purple", "stroke-dasharray": "2 4", d: line(mover.path.flat()) });
    const disc = draw(group, "circle", { class: "mover filled purple", r: mover.radius_m });
    moving.push(() => {
      const at = 2 * (step * shown.movers.length + number);
      disc.setAttribute("cx", places[at]);
      disc.setAttribute("cy", places[at + 1]);
    });
  });
}

function drawRobot(group, track) {
  const side = track.side;
  const points = track.rows.map((row) => `${row.x} ${row.y}`);
  trackLine(group, track, { opacity: 0.35, d: line(points) });
  const driven = trackLine(group, track, {});
  const robot = draw(group, "g", { class: `robot ${side.colour}` });
  const atLidar = `translate(${side.lidar_forward_m} ${side.lidar_left_m})`;
  const fan = draw(robot, "path", { class: "filled", opacity: 0.2, transform: atLidar });
  const front = side.front_m;
  const rear = -side.rear_m;
  const half = side.robot_radius_m;
  if (side.footprint) {
    draw(robot, "path", { class: "filled footprint", d: area([side.footprint.flat()]) });
  } else {
    draw(robot, "rect", { class: "filled", x: rear, y: -half, width: front - rear, height: 2 * half, rx: half / 2 });
  }
  draw(robot, "path", { fill: "white", d: area([[rear / 2, -half / 2, front * 0.9, 0, rear / 2, half / 2]]) });
  const wedge = (range, bin) => {
    const angles = [0, 0.25, 0.5, 0.75, 1].map((share) => side.begin_rad + (bin + share) * side.bin_rad);
    return [0, 0, ...angles.flatMap((angle) => [range * Math.cos(angle), range * Math.sin(angle)])];
  };
  moving.push(() => {
    const row = track.at(step);
    robot.setAttribute("transform", `translate(${row.x} ${row.y}) rotate(${(row.yaw * 180) / Math.PI})`);
    fan.setAttribute("d", area(row.bins.map(wedge)));
    driven.setAttribute("d", line(points.slice(0, track.rowAt(step) + 1)));
  });
}

function chartFrame(svg, [low, high], width) {
  svg.parentNode.querySelector("span").textContent = ` (${low} to ${high})`;
  const margin = (high - low) * 0.05;
  return frame(svg, [0, low - margin, width, high + margin]);
}

// The range that holds every side's own.
function widestRange(key) {
  const ends = data.sides.flatMap((side) => side[key]);
  return [Math.min(...ends), Math.max(...ends)];
}

function drawCharts() {
  const ranges = {
    linear: widestRange("linear_range_m_s"),
    angular: widestRange("angular_range_rad_s"),
    clearance: [0, CLEARANCE_M],
  };
  for (const svg of document.querySelectorAll("[data-column]")) {
    const column = svg.dataset.column;
    const [low, high] = ranges[column];
    const group = chartFrame(svg, ranges[column], shown.last);
    const level = column === "clearance" ? data.sides[0].collision_distance_m : 0;
    draw(group, "path", { class: "stroked ink", "stroke-dasharray": "1 3", d: `M0 ${level}H${shown.last}` });
    for (const track of shown.tracks) {
      const points = track.rows.map((row, i) => `${i * track.pace} ${Math.min(row[column], high)}`);
      trackLine(group, track, { d: line(points) });
    }
    const cursor = draw(group, "path", { class: "stroked ink", "stroke-width": 2 });
    moving.push(() => cursor.setAttribute("d", `M${step} ${low}V${high}`));
  }
  const group = chartFrame(byId("bins"), [0, Math.max(...data.sides.map((side) => side.max_range_m))], 1);
  for (const track of shown.tracks) {
    const bars = trackLine(group, track, {});
    const count = track.side.bins;
    const bar = (range, bin) => [1 - bin / count, range, 1 - (bin + 1) / count, range]; // Bins go anticlockwise.
    moving.push(() => bars.setAttribute("d", line(track.at(step).bins.flatMap(bar))));
  }
}

function drawReadout() {
  byId("readout").replaceChildren();
  for (const track of shown.tracks) {
    const paragraph = byId("readout").appendChild(document.createElement("p"));
    trackLine(draw(paragraph, "svg", { viewBox: "0 0 32 10" }), track, { d: "M0 5H32" });
    const title = document.createElement("strong");
    title.textContent = [track.side.name, shown.course, ending(track)].filter(Boolean).join(": ");
    const values = document.createElement("small");
    paragraph.append(title, values);
    moving.push(() => {
      const row = track.at(step);
      const text = (column) => row[column].toFixed(2);
      values.textContent =
        `Step ${track.rows.indexOf(row)} of ${track.rows.length - 1}, ${row.time.toFixed(1)} s. ` +
        `At ${text("x")}, ${text("y")} m, heading ${text("yaw")} rad. ` +
        `Command ${text("linear")} m/s, ${text("angular")} rad/s. Clearance ${text("clearance")} m.`;
    });
  }
}

function drawOverview(episodes) {
  const [x0, y0, x1, y1] = data.bounds;
  const width = (x1 - x0) / 3;
  const height = (y1 - y0) / 3;
  const group = frame(byId("overview"), data.bounds);
  drawWorld(group);
  const size = Math.max(width, height) / 20;
  for (const track of episodes.flatMap((episode) => episode.tracks.filter(matches))) {
    const [, x, y] = unpack(track.rows, Float32Array).slice(-COLUMNS.length);
    const { colour, shape } = ENDINGS[track.outcome];
    const transform = `translate(${x} ${y}) scale(${size})`;
    draw(group, "path", { class: `ending stroked ${colour}`, "stroke-width": 1.5, transform, d: shape });
  }
  data.places.forEach((names, row) => names.forEach((name, column) => {
    const chosen = byId("place").value === name;
    const place = { x: x0 + column * width, y: y0 + row * height, width, height, "data-place": name };
    const shade = { class: "filled sky", "fill-opacity": chosen ? 0.25 : 0, "stroke-opacity": 0.4 };
    draw(group, "rect", { ...place, ...shade }).addEventListener("click", () => {
      byId("place").value = chosen ? "" : name;
      filter();
    });
  }));
}

// Playing

function goTo(wanted) {
  step = Math.max(0, Math.min(Math.round(wanted), shown.last));
  byId("step").value = step;
  moving.forEach((redraw) => redraw());
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("toggle").textContent = "Play";
}

function scrub(wanted) {
  pause();
  goTo(wanted);
}

function toggle() {
  if (timer) return pause();
  if (step === shown.last) goTo(0);
  const stepMs = (1000 * Math.max(...shown.tracks.map((track) => track.at(shown.last).time))) / shown.last;
  let position = step;
  let thenMs = performance.now();
  byId("toggle").textContent = "Pause";
  timer = setInterval(() => {
    position += ((performance.now() - thenMs) * byId("speed").value) / stepMs;
    thenMs = performance.now();
    goTo(position);
    if (step === shown.last) pause();
  }, 25);
}

function openEpisode(episode) {
  const tracks = episode.tracks.map(unpackTrack);
  shown = { ...episode, tracks, last: Math.max(...tracks.map((track) => track.last)) };
  moving = [];
  drawStage();
  drawCharts();
  drawReadout();
  byId("episode").value = episode.number;
  byId("step").max = shown.last;
  const link = Object.assign(document.createElement("a"), { href: `#episode=${episode.number}` });
  link.textContent = `Link to episode ${episode.number}`;
  byId("status").replaceChildren(`Matching episodes in this page: ${byId("episode").length}. `, link);
  scrub(0);
}

// Choosing

const episodeOf = (number) => data.episodes.find((episode) => episode.number === Number(number));

function matches(track) {
  return FILTERS.every((key) => !byId(key).value || byId(key).value === track[key]);
}

function filter() {
  const matching = data.episodes.filter((episode) => episode.tracks.some(matches));
  const endings = (tracks) => tracks.map((track) => track.failure || track.outcome).join(" / ");
  const title = ({ number, course, tracks }) => [String(number), course, endings(tracks)].filter(Boolean).join(": ");
  byId("episode").replaceChildren(...matching.map((episode) => new Option(title(episode), episode.number)));
  byId("view").hidden = !matching.length;
  if (!data.courses.length) drawOverview(matching);
  if (matching.length) {
    openEpisode(matching.find((episode) => episode.tracks.some((track) => track.failure)) || matching[0]);
  } else {
    pause();
    byId("status").textContent = "No episode in this page matches.";
  }
}

function follow(hash) {
  const [, number] = /^#episode=(\d+)$/.exec(hash) || [];
  if (number === undefined) return;
  FILTERS.forEach((key) => (byId(key).value = ""));
  filter();
  if (episodeOf(number)) {
    openEpisode(episodeOf(number));
  } else {
    const command = byId("others").textContent.replace(/N$/, number);
    byId("status").textContent = `Episode ${number} is not in this page. To see it: ${command}`;
    byId("episode").value = "";
    byId("view").hidden = true;
  }
  byId("player").closest("section").scrollIntoView();
}

function onKey(event) {
  const moves = { ArrowLeft: step - 1, ArrowRight: step + 1, Home: 0, End: shown.last };
  if (event.target.matches("select") || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key in moves) scrub(moves[event.key]);
  else if (event.key === " " && !event.target.matches("button")) toggle();
  else return;
  event.preventDefault();
}

function onPointer(event) {
  const box = event.currentTarget.getBoundingClientRect();
  if (event.buttons) scrub(((event.clientX - box.left) / box.width) * shown.last);
}

for (const key of FILTERS) {
  const present = new Set(data.episodes.flatMap((episode) => episode.tracks.map((track) => track[key])));
  const places = data.courses.length ? data.courses : [...data.places].reverse().flat();
  const values = key === "place" ? places : [...present].filter(Boolean).sort();
  byId(key).append(new Option("Any", ""), ...values.map((value) => new Option(value, value)));
  byId(key).addEventListener("change", filter);
}
byId("episode").addEventListener("change", (event) => {
  byId("view").hidden = false;
  openEpisode(episodeOf(event.target.value));
});
byId("step").addEventListener("input", (event) => scrub(event.target.value));
byId("back").addEventListener("click", () => scrub(step - 1));
byId("forward").addEventListener("click", () => scrub(step + 1));
byId("toggle").addEventListener("click", toggle);
byId("view").addEventListener("keydown", onKey);
for (const svg of document.querySelectorAll("[data-column]")) {
  svg.addEventListener("pointerdown", onPointer);
  svg.addEventListener("pointermove", onPointer);
}
window.addEventListener("hashchange", () => follow(location.hash));
document.addEventListener("click", (event) => {
  if (event.target.href === location.href) follow(location.hash); // The same link again changes no hash.
});
byId("player").hidden = false;
filter();
follow(location.hash);
