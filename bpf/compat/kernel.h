/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * The kernel fields that the probes read. libbpf finds each by name at load
 * time, so order is free, and so is width if it is read as reads.h does.
 * A ___suffix marks another kernel's spelling.
 */
#pragma once

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

typedef struct { int counter; } atomic_t;
struct list_head { struct list_head *next; struct list_head *prev; };
struct hrtimer { int unused; };

struct kernfs_node { const char *name; u64 id; };
union kernfs_node_id { u32 ino; };
struct kernfs_node___with_union { union kernfs_node_id id; };
struct cgroup_subsys_state { struct cgroup *cgroup; struct cgroup_subsys_state *parent; };
struct cgroup { struct cgroup_subsys_state self; struct kernfs_node *kn; };
struct css_set { struct cgroup *dfl_cgrp; };

struct cfs_bandwidth {
	s64 period;
	u64 quota;
	u64 burst;
	struct hrtimer period_timer;
	struct hrtimer slack_timer;
	struct list_head throttled_cfs_rq;
};
struct task_group {
	struct cgroup_subsys_state css;
	struct task_group *parent;
	unsigned long shares;
	struct cfs_bandwidth cfs_bandwidth;
};
struct rq { u64 clock; u64 clock_task; int cpu; };
struct cfs_rq {
	struct rq *rq;
	struct task_group *tg;
	u32 nr_running;
	int runtime_enabled;
	s64 runtime_remaining;
	u64 throttled_clock;
	u64 throttled_clock_pelt_time;
	u64 throttled_clock_self;
	u64 throttled_clock_self_time;
	int throttled; /* one bit since e1fad12dcb66 ("sched/fair: Switch to task based throttle model"), 6.18 */
	int throttle_count;
	struct list_head throttled_list;
};
struct sched_entity { struct sched_entity *parent; struct cfs_rq *cfs_rq; u64 exec_start; u8 sched_delayed; };
struct sched_class { void *task_change_group; };
struct sched_info { u64 run_delay; u64 last_arrival; u64 last_queued; };

struct ns_common { u32 inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { u32 level; struct upid numbers[1]; };
struct signal_struct { atomic_t live; };
struct cpumask { unsigned long bits[1]; };
struct task_struct {
	void *stack;
	u32 __state;
	u32 flags;
	u8 in_iowait;
	u8 in_memstall;
	u8 frozen;
	struct reclaim_state *reclaim_state;
	int pid;
	int tgid;
	int on_cpu;
	int on_rq; /* this and on_cpu are bytes in 7.3 */
	int prio;
	const struct sched_class *sched_class;
	int wake_cpu;
	int exit_state;
	u8 is_blocked;
	u32 policy;
	int nr_cpus_allowed;
	const struct cpumask *cpus_ptr;
	struct sched_entity se;
	u8 throttled;
	struct sched_info sched_info;
	struct task_group *sched_task_group;
	struct css_set *cgroups;
	struct task_struct *group_leader;
	struct task_struct *real_parent;
	struct pid *thread_pid;
	struct signal_struct *signal;
	char comm[16];
};
struct bpf_iter__task { struct task_struct *task; };
struct bpf_iter__task_file { struct task_struct *task; struct file *file; };
struct pt_regs { unsigned long orig_ax; unsigned long si; };
struct pt_regs___arm64 { u64 regs[31]; s32 syscallno; };
enum bpf_func_id { BPF_FUNC_task_pt_regs = 175 };

struct inode { unsigned long i_ino; u16 i_mode; };
struct file { struct inode *f_inode; void *private_data; };
struct socket { struct file *file; struct sock *sk; };
struct sk_buff { struct sk_buff *next; struct sock *sk; };
struct sk_buff_head { struct sk_buff *next, *prev; u32 qlen; };
typedef struct { struct net *net; } possible_net_t;
struct in6_addr { int unused; };
struct sock_common {
	u32 skc_daddr;
	struct in6_addr skc_v6_daddr;
	u16 skc_dport;
	u16 skc_num;
	u16 skc_family;
	u8 skc_state;
	possible_net_t skc_net;
};
struct numa_drop_counters { atomic_t drops0; atomic_t drops1; };
struct sock {
	struct sock_common __sk_common;
	struct sk_buff_head sk_receive_queue;
	struct socket *sk_socket;
	struct numa_drop_counters *sk_drop_counters;
	atomic_t sk_drops;
	struct pid *sk_peer_pid;
	int sk_err;
	u32 sk_napi_id;
	u32 sk_ack_backlog;
	u32 sk_max_ack_backlog;
	u16 sk_type;
	u16 sk_protocol;
	u8 sk_userlocks;
};
struct ipv6_pinfo { int mcast_oif; union { u16 all; } rxopt; };
struct inet_sock { struct ipv6_pinfo *pinet6; int mc_index; };
struct request_sock { struct request_sock *dl_next; struct sock *sk; };
struct request_sock_queue { struct request_sock *rskq_accept_head; };
struct inet_connection_sock { struct inet_sock icsk_inet; struct request_sock_queue icsk_accept_queue; };
struct tcp_sock {
	struct inet_connection_sock inet_conn;
	u32 rcv_nxt;
	u32 copied_seq;
	u32 snd_nxt;
	u32 snd_una;
	u64 bytes_acked;
	u64 bytes_received;
	u32 write_seq;
	u64 tcp_wstamp_ns;
	u64 tcp_clock_cache;
};
struct mptcp_pm_data { u8 server_side; };
struct mptcp_sock {
	struct mptcp_pm_data pm;
	struct list_head conn_list;
	struct sock *first;
	u64 write_seq;
	u64 bytes_consumed;
	struct sk_buff_head receive_queue;
};
struct udp_sock { struct sk_buff_head reader_queue; };
struct unix_address { int len; };
struct unix_sock { struct unix_address *addr; struct sock *peer; };

#pragma clang attribute pop
