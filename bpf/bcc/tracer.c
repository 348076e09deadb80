/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* The entry points of the BCC build. tracer/capture/hooks.py says where each is attached. */
#define BPF_LICENSE Dual MIT/GPL
#include "bcc/compat.h"
#include "records.h"
#include "common.h"
#include "maps.h"

/* TABLES */

#include "bcc/fields.h"
#include "emit.h"
#include "sched/threads.h"
#include "bcc/throttles.h"
#include "sched/scheduler.h"
#include "sched/wakers.h"
#include "net/table.h"
#include "net/kinds.h"
#include "net/tiers.h"
#include "net/conversation.h"
#define message_flags(ctx, sk, state, ...) (give_up_soon(&(state)->talk), doubt_of(state))
#include "net/calls.h"
#include "net/arrivals.h"
#include "net/sockets.h"
#include "net/connections.h"
#include "bcc/sockets.h"

#define ARG(n) ((void *)((u64 *)ctx)[n])
#define NUMBER(n) (((u64 *)ctx)[n])

int sched_switch(void *ctx) { return on_switch(ctx, ARG(1), ARG(2)); }
int sched_waking(void *ctx) { return on_waking(ctx, ARG(0)); }
int sched_migrate_task(void *ctx) { return on_migrate(ctx, ARG(0), NUMBER(1)); }
int sched_process_fork(void *ctx) { return on_fork(ctx, ARG(0), ARG(1)); }
int sched_process_exit(void *ctx) { return on_exit(ctx, ARG(0)); }
int task_rename(void *ctx) { return on_rename(ctx, ARG(0), ARG(1)); }
int cgroup_rmdir(void *ctx) { return on_cgroup_removed(ctx, ARG(0)); }
int hrtimer_expire_entry(void *ctx) { return mark_timer(true), 0; }
int hrtimer_expire_exit(void *ctx) { return mark_timer(false), 0; }
int sk_data_ready(void *ctx) { return on_data_ready(ctx, ARG(0)); }
int sock_recv_length(void *ctx) { return on_read(ctx, ARG(0), NUMBER(1), NUMBER(2)); }
int sock_send_length(void *ctx) { return on_send(ctx, ARG(0), NUMBER(1), false); }
int inet_sock_set_state(void *ctx) { return on_state_change(ctx, ARG(0), NUMBER(2)); }

int before_walk(struct pt_regs *ctx) { return on_walk_start(); }
int before_throttle_down(struct pt_regs *ctx) { return on_visit(ctx, PT_REGS_PARM1(ctx), PT_REGS_PARM2(ctx), true); }
int before_unthrottle_up(struct pt_regs *ctx) { return on_visit(ctx, PT_REGS_PARM1(ctx), PT_REGS_PARM2(ctx), false); }
int after_unthrottle(struct pt_regs *ctx) { return on_unthrottled(ctx); }

/* There is no task iterator without BTF, so the loader reads each thread's stat file instead. */
int before_stat(struct pt_regs *ctx) { return on_census(ctx, (void *)PT_REGS_PARM4(ctx)); }

int before_readable(struct pt_regs *ctx) { return on_data_ready(ctx, (void *)PT_REGS_PARM1(ctx)); }

int before_socket_call(struct pt_regs *ctx) { return on_socket_call(PT_REGS_PARM1(ctx), PT_REGS_PARM4(ctx)); }
int after_read(struct pt_regs *ctx) { return on_socket_return(ctx, PT_REGS_RC(ctx), true); }
int after_send(struct pt_regs *ctx) { return on_socket_return(ctx, PT_REGS_RC(ctx), false); }
