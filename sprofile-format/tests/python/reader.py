"""A second reader of sprofile logs, which follows SPEC.md and shares no code with the first.

It prints the log on standard input as the lines of tests/format/view.rs. It skips bad bytes and
handles gaps, but enforces no limits and does not expect malformed chunks.
"""

import struct
import sys
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import zstandard

MS = 1_000_000
MARKER = bytes.fromhex("5B2A4D181B000000897370726F660D0A")
CHUNK = bytes.fromhex("28B52FFD")
Row = list[Any]

HEADER, PROCESS, DERIVATION, STRINGS, MODULES, FRAMES, STACKS, CONTEXTS, THREADS = range(1, 10)
ACTIVITIES, SAMPLES, IDLE, MEMORY, TICKS, THREAD_UPDATES, NOTE, SNAPSHOT, PENDING = range(10, 19)
END, REQUESTS, REQUEST_ENDS, TASKS, LOCK_WAITS, REQUEST_COUNTS, AWAITS = range(19, 26)
HEAP, CGROUP = 30, 31

# A letter per field or column, with its default.
DEFAULTS: dict[str, Any] = {
    "u": 0,  # unsigned
    "i": 0,  # signed
    "s": 0,  # signed, and not a time
    "c": 1,  # a sample's count
    "b": b"",
    "t": "",
    "T": [],  # texts
    "P": [],  # pairs of texts
    "p": [0, 0, 0, 0],  # a party
    "8": bytes(8),
    "x": bytes(16),
}
DEFINITIONS = {
    STRINGS: "t",
    MODULES: "bbuuuuu",
    FRAMES: "uuuuuuu",
    STACKS: "uu",
    CONTEXTS: "uuu",
    THREADS: "uuu",
    ACTIVITIES: "uuuuuu",
    REQUESTS: "x88uuu",
}
SAMPLE_COLUMNS = "iuuuuuuucuuu"
PROCESS_FIELDS = "ttuPuuttut"


class Body:
    """Takes values off the front of some bytes."""

    def __init__(self, data: bytes) -> None:
        self.data, self.at = data, 0

    def more(self) -> bool:
        return self.at < len(self.data)

    def raw(self, size: int) -> bytes:
        self.at += size
        return self.data[self.at - size : self.at]

    def number(self) -> int:
        first = self.raw(1)[0]
        if first < 251:
            return first
        return int.from_bytes(self.raw({251: 2, 252: 4, 253: 8}[first]), "little")

    def value(self, kind: str) -> Any:
        if kind in "8x":
            return self.raw(len(DEFAULTS[kind]))
        if kind == "p":
            return self.fields("uuuu")
        number = self.number()
        match kind:
            case "i" | "s":
                return -(number + 1) // 2 if number % 2 else number // 2
            case "b":
                return self.raw(number)
            case "t":
                return self.raw(number).decode()
            case "T":
                return [self.value("t") for _ in range(number)]
            case "P":
                return [self.fields("tt") for _ in range(number)]
        return number

    def fields(self, kinds: str) -> Row:
        return [self.value(kind) if self.more() else DEFAULTS[kind] for kind in kinds]

    def rows(self, kinds: str, time_ms: int = 0) -> list[Row]:
        columns: list[Row] = []
        for kind in kinds:
            column = [self.value(kind) for _ in range(self.number() if self.more() else 0)]
            columns.append(column or [DEFAULTS[kind]] * len(columns[0] if columns else []))
        rows = [list(row) for row in zip(*columns, strict=True)]
        if kinds[0] == "i":
            for row in rows:
                time_ms += row[0]
                row[0] = max(time_ms, 0) * MS
        return rows

    def stacks(self) -> list[Row]:
        """Each stack's `up` and frame."""
        frames = zip_longest(*self.fields("bbb"), fillvalue=0)
        stacks, at = [[1, int.from_bytes(bytes(frame), "little")] for frame in frames], -1
        for skip, up in self.rows(DEFINITIONS[STACKS]):
            at += skip + 1
            stacks[at][0] = up
        return stacks


def escape(path: bytes) -> str:
    return repr(path)[2:-1]


def middle(band: int) -> int:
    """The duration that stands for a band."""
    band = min(max(band, 0), 1919)
    shift = max(band // 32 - 1, 0)
    return ((band - 32 * shift) << shift) + (1 << shift) // 2


class Epoch:
    """An epoch's tables and running state."""

    def __init__(self, key: tuple[int, int, int], process: Row, partial: bool) -> None:
        self.key, self.process = key, process
        self.derivation: Row | None = [[], [], int(partial)] if key[2] else None
        self.sequence, self.time_ns, self.open = 0, 0, True
        self.waits: dict[int, tuple[int, int, str]] = {}
        self.tasks: dict[int, Row] = {}
        self.forget()
        self.tables: dict[int, list[Any]] = {
            STRINGS: ["", "[lost]", "[unsampled]", "[cut]"],
            MODULES: [Body(b"").fields(DEFINITIONS[MODULES])] * 2,
            FRAMES: ["", "[lost]", "[unsampled]", "[cut]"],
            STACKS: [[], ["[lost]"], ["[unsampled]"], ["[cut]"]],
            CONTEXTS: [[], ["=[lost]"]],
            THREADS: ["/0/0", "[lost]/0/0"],
            ACTIVITIES: ["0//0/0"] * 2,
            REQUESTS: [("", "", ""), ("[lost]", "", "[lost]")],
        }

    def forget(self) -> None:
        self.gauges = {MEMORY: [0] * 6, CGROUP: [0] * 3}
        self.pending = [0] * 3

    def get(self, table: int, index: int) -> Any:
        entries = self.tables[table]
        return entries[index if index < len(entries) else 1]

    def define(self, tag: int, body: Body) -> None:
        table = self.tables[tag]
        table += [table[1]] * (body.number() - len(table))
        for row in body.stacks() if tag == STACKS else body.rows(DEFINITIONS[tag]):
            table.append(self.entry(tag, row))

    def entry(self, tag: int, row: Row) -> Any:
        def text(column: int) -> str:
            return str(self.get(STRINGS, row[column]))

        if tag == FRAMES and (row[2] or row[5]):
            path = escape(self.get(MODULES, row[1])[0])
            offset = f"-{row[6]}" if row[6] else ""
            return f"{text(0)}@{path}+{row[2]}{offset}:{row[3]}:{text(4)}:{row[5]}"
        if tag == FRAMES:
            return text(0)
        if tag == STACKS:
            return [self.get(FRAMES, row[1]), *self.tables[STACKS][-row[0]]]
        if tag == CONTEXTS:
            return [f"{text(1)}={text(2)}", *self.get(CONTEXTS, row[0])]
        if tag == THREADS:
            return f"{text(1)}/{row[0]}/{row[2]}"
        if tag == ACTIVITIES:
            futex = f"/{row[4]}/{row[5]}" if any(row[4:]) else ""
            return f"{row[0]}/{text(1)}/{row[2]}/{row[3]}{futex}"
        if tag == REQUESTS:
            name = f"{text(3)}#{row[1].hex()}"
            return name, f"request {name} {row[0].hex()} {row[2].hex()} {row[4]} {row[5]}", text(3)
        return row[0] if tag == STRINGS else row

    def work(self, context: int, request: int) -> str:
        return f"{'<'.join(self.get(CONTEXTS, context))} {self.get(REQUESTS, request)[0]}"

    def party(self, thread: int, stack: int, context: int, request: int) -> str:
        frames = "<".join(self.get(STACKS, stack))
        return f"{self.get(THREADS, thread)} {frames} {self.work(context, request)}"

    def place(self, row: Row) -> str:
        """Takes a row of SAMPLES or IDLE, which start alike and end with the request."""
        _, thread, activity, stack, context, *_, request = row
        return f"{self.get(ACTIVITIES, activity)} {self.party(thread, stack, context, request)}"

    def sample(self, row: Row, unit: int) -> str:
        end, weights, (count, span, stuck_ms) = row[0], [n * unit for n in row[5:8]], row[8:11]
        start = max(end - (span - 1 if span else sum(weights)), 0)
        return f"{start} {end} {weights} {count} {stuck_ms * MS} {self.place(row)}"

    def wake(self, thread: int, end: int) -> None:
        start, stuck_ms, place = self.waits.pop(thread, (end, 0, ""))
        if end > start:
            print("sample", start, end, [0, 0, end - start], 0, stuck_ms * MS, place)

    def wake_all(self) -> None:
        for thread in sorted(self.waits):
            self.wake(thread, self.time_ns)

    def task(self, row: Row) -> Iterator[str]:
        """Takes a row of AWAITS whose times are in nanoseconds."""
        end, length, *times, context, stack, route, name, age, pending, waker, request = row[:13]
        yield f"task {[max(end - length, 0), end, *times]} {self.work(context, request)}"
        if stack:
            own = self.get(REQUESTS, request)[2]
            names = [self.get(STRINGS, n) if n else own for n in (route, name or route)]
            stacks = ["<".join(self.get(STACKS, n)) for n in (stack, row[15])]
            yield f"  {[age, pending, row[16]]} " + "|".join([*names, *stacks, self.party(*waker)])

    def close_task(self, serial: int, end: int, closing: Row | None = None) -> Iterator[str]:
        row = self.tasks.pop(serial, [end])
        if (length := end - row[0]) > 0:
            last = closing[10:12] if closing else [1, row[11]]
            row[:5], row[9:12] = [end, length, length, 0, 0], [row[9] + length, *last]
            yield from self.task(row)

    def close_tasks(self) -> list[str]:
        return [line for n in sorted(self.tasks) for line in self.close_task(n, self.time_ns)]

    def chunk(self, sequence: int, time_ms: int, records: list[tuple[int, Body]]) -> None:
        events: list[str] = []
        if sequence > self.sequence:
            events += self.close_tasks()
            events.append(f"note {time_ms * MS} 10 {sequence - self.sequence} ")
            self.wake_all()
            self.forget()
        self.sequence, self.time_ns = sequence + 1, time_ms * MS
        changes: dict[int, list[Row]] = {}
        ticks: list[str] = []
        task_changes: list[Row] = []
        ending = None
        for tag, body in sorted(records, key=lambda record: record[0] == IDLE):
            if tag == PROCESS:
                self.process = body.fields(PROCESS_FIELDS)
            elif tag == DERIVATION:
                self.derivation = body.fields("TTu")
            elif tag in DEFINITIONS:
                self.define(tag, body)
            elif tag == SAMPLES:
                unit = body.number()
                for row in body.rows(SAMPLE_COLUMNS, time_ms):
                    print("sample", self.sample(row, unit))
            elif tag == IDLE:
                for row in body.rows("iuuuuuu", time_ms):
                    self.wake(row[1], row[0])
                    if row[2]:
                        self.waits[row[1]] = (row[0], row[5], self.place(row))
            elif tag in self.gauges:
                changes[tag] = body.rows("i" + "u" * len(self.gauges[tag]), time_ms)
            elif tag == TICKS:
                ticks += [self.tick(row, changes) for row in body.rows("iuuuuu", time_ms)]
                changes.clear()
            elif tag == AWAITS:
                unit = body.number()
                for row in body.rows("suuuuuuuuuupuuuuu"):
                    for at in (0, 1, 2, 3, 9):
                        row[at] *= unit
                    row[0] += time_ms * MS
                    if row[13] in (1, 2):
                        task_changes.append(row)
                    else:
                        events += self.task(row)
            elif tag == PENDING:
                self.pending = [ms * MS for ms in body.fields("uuu")]
            elif tag == END:
                [ending] = body.fields("u")
            else:
                events += self.events(tag, body, time_ms)
        for row in task_changes:
            events += self.close_task(row[14], row[0], row if row[13] == 2 else None)
            if row[13] == 1:
                self.tasks[row[14]] = row
        if ending is None:
            sys.stdout.writelines(line + "\n" for line in ticks + events)
        else:
            self.end(ending, ticks + events)

    def tick(self, row: Row, changes: dict[int, list[Row]]) -> str:
        time, profiler_us, cpu_us, *faults, throttled_ms = row
        for tag, rows in changes.items():
            while rows and rows[0][0] <= time:
                self.gauges[tag] = rows.pop(0)[1:]
        memory = [kib * 1024 for kib in self.gauges[MEMORY]]
        used_kib, limit_kib, millicores = self.gauges[CGROUP]
        times = [cpu_us * 1000, profiler_us * 1000, throttled_ms * MS]
        cgroup = [used_kib * 1024, limit_kib * 1024, millicores]
        return f"tick {time} {times} {faults} {memory} {cgroup}"

    def events(self, tag: int, body: Body, time_ms: int) -> Iterator[str]:
        if tag == THREAD_UPDATES:
            for row in body.rows("iuuuu", time_ms):
                yield f"thread {row[0]} {self.get(THREADS, row[1])} {row[2:]}"
        elif tag == NOTE:
            yield "note {} {} {} {}".format(*body.fields("uuut"))
        elif tag == SNAPSHOT:
            time_ns, reason, message = body.fields("uut")
            yield f"snapshot {time_ns} {reason} {message}"
            for row in body.rows(SAMPLE_COLUMNS, time_ns // MS):
                yield "  " + self.sample(row, 0)
        elif tag == REQUEST_ENDS:
            for request, duration_ns, weight_milli in body.rows("uuu"):
                yield f"ended {duration_ns} {weight_milli} {self.get(REQUESTS, request)[0]}"
        elif tag == REQUEST_COUNTS:
            band = 0
            for time, name, step, *counts in body.rows("iuiuu", time_ms):
                band += step
                yield f"counted {[time, middle(band), *counts]} {self.get(STRINGS, name)}"
        elif tag == TASKS:
            for start, end, context, request, *figures in body.rows("uuuuuuu"):
                yield f"task {[start, end, *figures]} {self.work(context, request)}"
        elif tag == LOCK_WAITS:
            for *figures, waiter, holder, source in body.rows("uuuuuuuppu"):
                line = f"lock {figures} {self.party(*waiter)} | {self.party(*holder)}"
                yield f"{line} from {source}" if source else line
        elif tag == HEAP:
            unit = body.number()
            for row in body.rows("iuuuuuiiu", time_ms):
                time, thread, stack, context, allocated, samples, live, live_samples, request = row
                who = self.party(thread, stack, context, request)
                yield f"heap {time} {allocated * unit} {samples} {live * unit} {live_samples} {who}"

    def end(self, ending: int, after_samples: list[str]) -> None:
        service, host, pid, tags, started, interval, mode, arch, cores, recorder = self.process
        self.open = False
        self.wake_all()
        if ending == 0 and any(self.pending):
            start = max(self.time_ns - interval, 0)
            unsampled = self.place([0, 0, 0, 2, 0, 0])
            print("sample", start, self.time_ns, self.pending, 0, 0, unsampled)
        sys.stdout.writelines(line + "\n" for line in after_samples + self.close_tasks())
        for path, build_id, *numbers in self.tables[MODULES]:
            if numbers[2]:
                print("module", escape(path), build_id.hex(), numbers)
        sys.stdout.writelines(line + "\n" for _, line, _ in self.tables[REQUESTS] if line)
        texts = [service, host, ",".join(f"{k}={v}" for k, v in tags), mode, arch, recorder]
        print("process", "|".join(texts), [pid, started, interval, cores])
        if self.derivation:
            sources, steps, partial = self.derivation
            print("derived", ",".join(sources), ",".join(steps), partial)
        print("end", f"{self.key[0]:016x}", self.key[1], self.time_ns, ending)


def fnv1a(data: bytes) -> bytes:
    value = 0x811C9DC5
    for byte in data:
        value = (value ^ byte) * 0x01000193 % 2**32
    return value.to_bytes(4, "little")


def pieces(log: bytes) -> Iterator[tuple[int, ...] | bytes]:
    """Yields each valid marker's fields, and each valid chunk's content."""
    at = 0
    while at < len(log):
        head = log[at : at + 35]
        if head.startswith(MARKER) and fnv1a(head[:31]) == head[31:]:
            yield struct.unpack("<HQIB", head[16:31])
            at += 35
            continue
        if head.startswith(CHUNK) and len(head) > 4 and head[4] & 0x1F == 4:
            stream = zstandard.ZstdDecompressor().decompressobj()
            try:
                content = stream.decompress(log[at:])
            except zstandard.ZstdError:
                content = b""
            if content and stream.eof:
                yield content
                at = len(log) - len(stream.unused_data)
                continue
        at += 1


def main() -> None:
    epoch: Epoch | None = None
    marker: tuple[int, ...] = ()
    for piece in pieces(sys.stdin.buffer.read()):
        if isinstance(piece, tuple):
            if piece[0] > 1:
                sys.exit("a newer version")
            if epoch and epoch.open:
                epoch.end(0, [])
            marker = piece[1:]
            continue
        content, records = Body(piece), []
        while content.more():
            records.append((content.number(), Body(content.value("b"))))
        header = records.pop(0)[1]
        run = int.from_bytes(header.value("8"), "little")
        number, sequence, time_ms, variant = header.fields("uuuu")
        same = epoch is not None and epoch.key == (run, number, variant) and sequence != 0
        if epoch and same and sequence < epoch.sequence:
            continue
        if epoch and epoch.open and not same:
            epoch.end(0, [])
        if not epoch or not epoch.open:
            lost = Body(b"\x06[lost]").fields(PROCESS_FIELDS)
            process = epoch.process if epoch and epoch.key[0] == run else lost
            epoch = Epoch((run, number, variant), process, marker != (run, number, 1))
        epoch.chunk(sequence, time_ms, records)
    if epoch and epoch.open:
        epoch.end(0, [])


if __name__ == "__main__":
    main()
