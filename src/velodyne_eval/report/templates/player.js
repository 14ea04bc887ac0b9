// The episode player. report/player.py makes its data. Users' text goes into the page only as text nodes.
"use strict";

const COLUMNS = ["time", "x", "y", "yaw", "linear", "angular", "clearance"];
const FILTERS = ["outcome", "failure", "hit", "place"];
const DASHES = ["none", "7 4", "2 4", "7 4 2 4"];
const FULL_RANGE = 0xffff;
const WHOLE_MAP_M = 16; // A larger map is shown only round the episode.
const CLEARANCE_M = 3; // The top of the clearance chart; more would flatten the part that matters.
const SWIPE_PX = 8; // A finger scrubs once it has moved so far sideways.
const STRAIGHT_RAD_S = 0.005; // A smaller turn is shown as 0.00.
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
let pressed = null; // Where a pointer went down on a chart.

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
  const named = track.outcome === "Collision" && track.meeting; // The obstacle's name says more than the label does.
  return [track.outcome, !named && track.failure, track.meeting].filter(Boolean).join(". ");
}

// Positive to the left, whichever way the policy counts it.
const leftTurn = (track, row) => row.angular * track.side.steering_sign;

function turnText(track, row) {
  const turn = leftTurn(track, row);
  if (Math.abs(turn) < STRAIGHT_RAD_S) return "no turn";
  return `a turn to the ${turn > 0 ? "left" : "right"}`;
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
  const collided = shown.tracks.filter((track) => track.outcome === "Collision");
  collided.forEach((track, number) => drawCollision(group, track, limits, number));
}

// Where the lidar sensed the obstacle or, for a contact, where the robot ended.
function collisionPoint(track) {
  const { x, y, yaw, bins, clearance } = track.at(shown.last);
  if (!track.sensed) return [x, y];
  const side = track.side;
  const errors = bins.map((range) => Math.abs(range - clearance)); // The least bin may be a disturbed one.
  const angle = yaw + side.begin_rad + (errors.indexOf(Math.min(...errors)) + 0.5) * side.bin_rad;
  const lidarX = x + side.lidar_forward_m * Math.cos(yaw) - side.lidar_left_m * Math.sin(yaw);
  const lidarY = y + side.lidar_forward_m * Math.sin(yaw) + side.lidar_left_m * Math.cos(yaw);
  return [lidarX + clearance * Math.cos(angle), lidarY + clearance * Math.sin(angle)];
}

// The label runs from the ring towards the middle of the map. Each further side's has a line of its own.
function drawCollision(group, track, [x0, y0, x1, y1], number) {
  const [cx, cy] = collisionPoint(track);
  const size = Math.max(x1 - x0, y1 - y0) / 32;
  const r = track.sensed ? size / 2 : 1.2 * Math.max(track.side.front_m, track.side.rear_m, track.side.robot_radius_m);
  draw(group, "circle", { class: "collision stroked vermilion", "stroke-width": 2.5, cx, cy, r });
  const offset = r + size * (1 + 1.2 * number);
  const y = cy > (y0 + y1) / 2 ? cy - offset : cy + offset;
  const label = draw(group, "text", { "font-size": 16, "dominant-baseline": "middle" });
  label.textContent = track.meeting || track.failure;
  const scale = Math.min(size / 16, (x1 - x0) / label.getComputedTextLength());
  const width = scale * label.getComputedTextLength();
  const x = Math.max(x0, Math.min(cx - width / 2, x1 - width));
  label.setAttribute("transform", `translate(${x} ${y}) scale(${scale} ${-scale})`);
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
function widestRange(rangeOf) {
  const ends = data.sides.flatMap(rangeOf);
  return [Math.min(...ends), Math.max(...ends)];
}

function drawCharts() {
  const ranges = {
    linear: widestRange((side) => side.linear_range_m_s),
    angular: widestRange((side) => side.angular_range_rad_s.map((end) => end * side.steering_sign)),
    clearance: [0, CLEARANCE_M],
  };
  for (const svg of document.querySelectorAll("[data-column]")) {
    const column = svg.dataset.column;
    const [low, high] = ranges[column];
    const group = chartFrame(svg, ranges[column], shown.last);
    const level = column === "clearance" ? data.sides[0].collision_distance_m : 0;
    draw(group, "path", { class: "stroked ink", "stroke-dasharray": "1 3", d: `M0 ${level}H${shown.last}` });
    for (const track of shown.tracks) {
      const value = (row) => (column === "angular" ? leftTurn(track, row) : Math.min(row[column], high));
      const points = track.rows.map((row, i) => `${i * track.pace} ${value(row)}`);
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
        `Command ${text("linear")} m/s and ${text("angular")} rad/s, which is ${turnText(track, row)}: ` +
        `positive is ${track.side.steering_sign > 0 ? "left" : "right"} for this policy. ` +
        `Clearance ${text("clearance")} m.`;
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
  for (const track of episodes.flatMap((episode) => episode.tracks.filter((track) => matches(track)))) {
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
      if (chosen || anyMatches("place", name)) {
        byId("place").value = chosen ? "" : name;
        choose(filter());
      } else {
        byId("status").textContent = "None of these episodes ended there.";
      }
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
  byId("status").textContent = `Matching episodes in this page: ${byId("episode").length}.`;
  byId("link").href = `#episode=${episode.number}`;
  byId("link").textContent = `Link to episode ${episode.number}`;
  scrub(0);
}

// Choosing

const episodeOf = (number) => data.episodes.find((episode) => episode.number === Number(number));

// Whether a track fits the filters, with any of them replaced by `others`.
function matches(track, others = {}) {
  return FILTERS.every((key) => ["", track[key]].includes(key in others ? others[key] : byId(key).value));
}

function anyMatches(key, value) {
  return data.episodes.some((episode) => episode.tracks.some((track) => matches(track, { [key]: value })));
}

// Lists the matching episodes, and returns the one to show. A choice that would leave none cannot be made.
function filter() {
  const matching = data.episodes.filter((episode) => episode.tracks.some((track) => matches(track)));
  const endings = (tracks) => tracks.map((track) => track.failure || track.outcome).join(" / ");
  const title = ({ number, course, tracks }) => [String(number), course, endings(tracks)].filter(Boolean).join(": ");
  byId("episode").replaceChildren(...matching.map((episode) => new Option(title(episode), episode.number)));
  for (const key of FILTERS) {
    for (const option of byId(key).options) option.disabled = !anyMatches(key, option.value);
  }
  if (!data.courses.length) drawOverview(matching);
  return matching.find((episode) => episode.tracks.some((track) => track.failure)) || matching[0];
}

// Shows an episode, and names it in the page's address.
function choose(episode) {
  openEpisode(episode);
  history.replaceState(null, "", `#episode=${episode.number}`);
}

function follow(hash) {
  const [, number] = /^#episode=(\d+)$/.exec(hash) || [];
  if (number === undefined) return;
  FILTERS.forEach((key) => (byId(key).value = ""));
  const usual = filter();
  choose(episodeOf(number) || usual);
  if (!episodeOf(number)) {
    const command = byId("others").textContent.replace(/N$/, number);
    const warning = document.createElement("strong");
    warning.textContent = `Episode ${number} is not in this page, so episode ${usual.number} is shown.`;
    byId("status").replaceChildren(warning, ` To see episode ${number}: ${command}`);
  }
  byId("player").closest("section").scrollIntoView();
  byId("stage").focus({ preventScroll: true });
}

function onKey(event) {
  const moves = { ArrowLeft: step - 1, ArrowRight: step + 1, Home: 0, End: shown.last };
  if (event.target.matches("select") || event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key in moves) scrub(moves[event.key]);
  else if (event.key === " " && !event.target.matches("button")) toggle();
  else return;
  event.preventDefault();
}

function scrubToPointer(event) {
  const box = event.currentTarget.getBoundingClientRect();
  scrub(((event.clientX - box.left) / box.width) * shown.last);
}

// A finger that moves up or down is scrolling the page.
function onPointerMove(event) {
  if (!event.buttons || !pressed) return;
  const sideways = Math.abs(event.clientX - pressed.x);
  const swipes = sideways > Math.max(SWIPE_PX, Math.abs(event.clientY - pressed.y));
  if (swipes || event.pointerType === "mouse") scrubToPointer(event);
}

for (const key of FILTERS) {
  const present = new Set(data.episodes.flatMap((episode) => episode.tracks.map((track) => track[key])));
  const places = data.courses.length ? data.courses : [...data.places].reverse().flat();
  const values = key === "place" ? places : [...present].filter(Boolean).sort();
  byId(key).append(new Option("Any", ""), ...values.map((value) => new Option(value, value)));
  byId(key).addEventListener("change", () => choose(filter()));
}
byId("episode").addEventListener("change", (event) => choose(episodeOf(event.target.value)));
byId("link").addEventListener("click", (event) => {
  event.preventDefault(); // The episode is open already, so the filters and the focus can stay.
  history.replaceState(null, "", event.target.hash);
});
byId("step").addEventListener("input", (event) => scrub(event.target.value));
byId("back").addEventListener("click", () => scrub(step - 1));
byId("forward").addEventListener("click", () => scrub(step + 1));
byId("toggle").addEventListener("click", toggle);
byId("view").addEventListener("keydown", onKey);
for (const svg of document.querySelectorAll("[data-column]")) {
  svg.addEventListener("pointerdown", (event) => (pressed = { x: event.clientX, y: event.clientY }));
  svg.addEventListener("pointermove", onPointerMove);
  svg.addEventListener("click", scrubToPointer);
}
window.addEventListener("hashchange", () => follow(location.hash));
document.addEventListener("click", (event) => {
  if (event.target.href !== location.href || event.defaultPrevented) return;
  setTimeout(() => follow(location.hash)); // The same link again changes no hash.
});
if (data.episodes.length) {
  byId("player").hidden = false;
  openEpisode(filter());
  follow(location.hash);
}
