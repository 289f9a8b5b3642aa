/* Findings, the faults that end a launch, and printf. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "kernel.h"
#include "runtime.h"

#define MAX_PRINTED (1 << 20) /* The size of CUDA's printf buffer. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void fill(Report *report, At at, const char *kind, u32 other_site, const char *format,
                 va_list values) {
    snprintf(report->kind, sizeof report->kind, "%s", kind ? kind : "");
    vsnprintf(report->text, sizeof report->text, format, values);
    report->site = at.site;
    report->other_site = other_site;
    for (int axis = 0; axis < 3; axis++) {
        report->thread[axis] = at.w->tid[axis][at.lane];
        report->block[axis] = at.w->block->index[axis];
    }
}

static bool is_reported(Run *run, u32 site, const char *kind, u32 scope) {
    u32 count = __atomic_load_n(&run->report_count, __ATOMIC_ACQUIRE), of_kind = 0;
    for (u32 i = count; i--;) {
        const Report *report = &run->reports[i];
        if (report->site == site && report->scope == scope && !strcmp(report->kind, kind))
            return true;
    }
    /* One unrolled loop must not use up the room for other kinds. */
    for (u32 i = 0; i < count; i++) of_kind += !strcmp(run->reports[i].kind, kind);
    return count == MAX_REPORTS || of_kind == MAX_REPORTS / 8;
}

static void add(At at, const char *kind, u32 other_site, u32 scope, const char *format,
                va_list values) {
    Run *run = at.w->block->run;
    if (is_reported(run, at.site, kind, scope)) return;
    pthread_mutex_lock(&lock);
    if (!run->reports) run->reports = calloc(MAX_REPORTS, sizeof(Report));
    if (run->reports && !is_reported(run, at.site, kind, scope)) {
        fill(&run->reports[run->report_count], at, kind, other_site, format, values);
        run->reports[run->report_count].scope = scope;
        __atomic_store_n(&run->report_count, run->report_count + 1, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}

void ptx_report(At at, const char *kind, u32 other_site, const char *format, ...) {
    /* After a fault, other warps go on only to show their races. */
    if (at.w->block->cluster->watched && at.w->block->run->outcome == FAULTED) return;
    va_list values;
    va_start(values, format);
    add(at, kind, other_site, NO_SCOPE, format, values);
    va_end(values);
}

void ptx_report_conflict(At at, const char *kind, u32 other_site, u32 scope, const char *format,
                         ...) {
    va_list values;
    va_start(values, format);
    add(at, kind, other_site, scope, format, values);
    va_end(values);
}

static bool is_first_to_stop(Run *run, u32 outcome) {
    return __sync_bool_compare_and_swap(&run->outcome, FINISHED, outcome);
}

void ptx_stop(Worker *worker, u32 outcome) {
    is_first_to_stop(worker->run, outcome);
    ptx_leave(worker);
}

static NORETURN void fail(At at, u32 outcome, const char *kind, const char *format,
                          va_list values) {
    Run *run = at.w->block->run;
    if (is_first_to_stop(run, outcome)) fill(&run->failure, at, kind, NO_SITE, format, values);
    if (outcome == FAULTED) worker_of(at)->faulted = at.w;
    ptx_leave(worker_of(at));
}

void ptx_fault(At at, const char *kind, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail(at, FAULTED, kind, format, values);
}

void ptx_unsupported(At at, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail(at, UNSUPPORTED, NULL, format, values);
}

static void read_string(At at, u64 address, char *text, u32 room) {
    u32 length = 0;
    while (length + 1 < room &&
           (text[length] = *ptx_generic(at, address + length, 1, 1, READ | UNTRACKED)))
        length++;
    text[length] = 0;
}

void ptx_assertion_failed(At at, u64 condition) {
    char text[300];
    read_string(at, condition, text, sizeof text);
    ptx_fault(at, NULL, "fails the device-side assertion `%s`", text);
}

static void print(Run *run, const char *text, u64 bytes) {
    pthread_mutex_lock(&lock);
    if (!run->printed) run->printed = malloc(MAX_PRINTED);
    if (run->printed && run->printed_bytes + bytes <= MAX_PRINTED) {
        memcpy(run->printed + run->printed_bytes, text, bytes);
        run->printed_bytes += bytes;
    }
    pthread_mutex_unlock(&lock);
}

static u64 next_argument(At at, u64 *cursor, u32 bytes) {
    u64 value = 0, address = (*cursor + bytes - 1) & -(u64)bytes;
    memcpy(&value, ptx_generic(at, address, bytes, bytes, READ | UNTRACKED), bytes);
    *cursor = address + bytes;
    return value;
}

u32 ptx_print(At at, u64 format_address, u64 arguments) {
    char format[2048], line[8192], text[2048];
    u32 length = 0, count = 0;
    read_string(at, format_address, format, sizeof format);
    for (const char *c = format; *c && length + 1 < sizeof line; c++) {
        if (*c != '%' || *++c == '%') {
            line[length++] = *c;
            continue;
        }
        char spec[64] = "%", *end = spec + 1;
        for (; *c && strchr("-+ #0123456789.*hlzjt", *c) && end < spec + 40; c++)
            if (*c == '*') end += sprintf(end, "%d", (s32)next_argument(at, &arguments, 4));
            else *end++ = *c;
        if (!(*end = *c)) break;
        char *out = line + length;
        u32 room = sizeof line - length;
        bool wide = strpbrk(spec, "lzjt") || !strchr("cdiouxX", *c);
        if (!strchr("cdiouxXpsfFeEgGaA", *c)) continue;
        u64 value = next_argument(at, &arguments, wide ? 8 : 4);
        int written;
        if (*c == 's') {
            if (value) read_string(at, value, text, sizeof text);
            else strcpy(text, "(null)");
            written = snprintf(out, room, strpbrk(spec, "hlzjt") ? "%s" : spec, text);
        } else if (strchr("fFeEgGaA", *c)) {
            written = snprintf(out, room, spec, as_f64(value));
        } else {
            written = snprintf(out, room, spec, value);
        }
        length += MIN((u32)MAX(written, 0), room - 1);
        count++;
    }
    print(at.w->block->run, line, length);
    return count;
}
