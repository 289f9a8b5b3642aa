/* Judging two accesses to the same bytes, of which one is a write. Python decides by a replay which
 * of the races found here change the result. */
#include <stdio.h>

#include "order.h"

static u32 scope_of(At at, const Epoch *other) {
    const Block *b = at.w->block;
    if (other->cluster != (u32)b->cluster->number) return IN_GRID;
    if (other->warp / b->warp_count != b->rank) return IN_CLUSTER;
    return other->warp == at.w->order->number ? IN_WARP : IN_BLOCK;
}

static void report(At at, int how, Access earlier, int verdict, s32 region, u64 offset) {
    Run *run = at.w->block->run;
    u32 scope = scope_of(at, &run->order->epochs[earlier.epoch]);
    const char *kind = "race", *who = "another block", *advice = "and nothing orders the two";
    if (scope == IN_WARP) {
        kind = "missing-syncwarp", who = "another lane of its warp";
        advice =
            "with no __syncwarp() in between. Lanes need not run in step, and the compiler may "
            "reorder or reuse their loads";
    } else if (scope == IN_BLOCK) {
        who = "another warp", advice = "with no __syncthreads() in between";
    } else if (scope == IN_CLUSTER) {
        who = "another block of its cluster";
        advice = "with no cluster.sync() or mbarrier in between";
    } else if (verdict == UNFENCED) {
        kind = "missing-fence";
        advice =
            "with no __threadfence() between that write and the flag or ticket that announces it";
    } else if (at.w->order->clock.waited && earlier.how & WRITE) {
        kind = "missing-fence";
        advice = "but that block may set its flag or take its ticket before the write is done: it "
                 "needs __threadfence() and __syncthreads() first";
    }
    /* Clearing a total at the kernel's start and adding to it at the end works on the GPU as long
     * as the work in between takes longer than starting the blocks. */
    if (how & ATOMIC && earlier.how == WRITE && !strcmp(kind, "race")) kind = "possible-race";
    char place[32] = "shared memory";
    if (region != IN_SHARED) snprintf(place, sizeof place, "{region %d}", region);
    ptx_report_conflict(at, kind, earlier.site, scope,
                        "%s byte %llu of %s, which %s %s at {other}, %s",
                        verb_of(how), offset, place, who, verb_of(earlier.how), advice);
}

void ptx_settle_write(Run *run) {
    Order *order = run->order;
    for (Suspect *s = order->suspects; s < order->suspects + order->suspect_count; s++)
        if (memcmp(s->data, &s->before, s->bytes))
            report(s->at, s->how, s->earlier, s->verdict, s->region, s->offset);
    order->suspect_count = 0;
}

/* Whether an atomic or volatile access was to a flag or a ticket, and not to data. */
static bool was_to_a_flag(const u8 *flags, Access earlier, const Cell *cell) {
    return (earlier.how & READ && flags[earlier.site] & USED) ||
           (cell->read.epoch && cell->read.how & ATOMIC && flags[cell->read.site] & DECIDES) ||
           (cell->older_read.epoch && cell->older_read.how & ATOMIC &&
            flags[cell->older_read.site] & DECIDES);
}

/* Atomic and volatile accesses do not race with each other, but two uses of them are still wrong.
 */
static bool is_misused(At at, int how, Access earlier, const Cell *cell) {
    Run *run = at.w->block->run;
    const Epoch *epoch = &run->order->epochs[earlier.epoch];
    u32 flags = run->site_flags[at.site];
    if (!(flags & USED) || flags & DECIDES) return false;
    /* Lanes that exchange values through volatile memory, as if they ran in step. */
    if (epoch->cluster == (u32)at.w->block->cluster->number)
        return epoch->warp == at.w->order->number && !(how & WRITE) && !(earlier.how & READ);
    /* Fetching other blocks' results after a flag or ticket. */
    return at.w->order->clock.waited && !(flags & RELAYED) &&
           !was_to_a_flag(run->site_flags, earlier, cell);
}

/* A first guess for a compare-and-swap loop, or a test that saves an atomicMax, may be stale. */
static bool is_a_guess(const u8 *flags, u32 read_site, u32 write_site) {
    return flags[write_site] & RETRYING && flags[read_site] & DECIDES;
}

void ptx_compare(At at, int how, u32 bytes, Access earlier, const Cell *cell, Place place) {
    Run *run = at.w->block->run;
    if (how & earlier.how & ATOMIC && !is_misused(at, how, earlier, cell)) return;
    int verdict = ptx_order_of(at, earlier);
    if (verdict == ORDERED) return;
    /* The block that has seen a flag or ticket reach its last value may reset it. */
    if (earlier.how & ATOMIC && earlier.epoch <= at.w->order->clock.acquired &&
        was_to_a_flag(run->site_flags, earlier, cell))
        return;
    if (is_a_guess(run->site_flags, at.site, earlier.site) ||
        is_a_guess(run->site_flags, earlier.site, at.site))
        return;
    u32 common = bytes & earlier.bytes, first = __builtin_ctz(common);
    if (!(how & WRITE))
        return report(at, how, earlier, verdict, place.region, place.offset + first);
    /* Threads may all store the same value. */
    Order *order = run->order;
    if (order->suspect_count == sizeof order->suspects / sizeof(Suspect)) return;
    Suspect *s = &order->suspects[order->suspect_count++];
    *s = (Suspect){
        at, earlier, how, verdict, place.region, place.offset + first, place.data + first};
    s->bytes = __builtin_popcount(common);
    memcpy(&s->before, s->data, s->bytes);
}
