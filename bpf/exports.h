/* Names the types and constants that Go shares, which puts them into the object's BTF. */
#pragma once

#include "control.h"
#include "counters.h"
#include "host_bans.h"
#include "limits.h"
#include "lists.h"
#include "queue.h"
#include "samples.h"
#include "trial.h"

struct exports {
	struct ban_entry ban_entry;
	struct ban_filter ban_filter;
	struct ban_key ban_key;
	struct cpu cpu;
	struct generation generation;
	struct lease lease;
	struct listing listing;
	struct offender offender;
	struct row row;
	struct sample sample;
	struct share share;
	struct share_key share_key;
	struct trial trial;

	enum algorithm algorithm;
	enum ban_hash ban_hash;
	enum ban_layout ban_layout;
	enum counter_layout counter_layout;
	enum dhcp_port dhcp_port;
	enum fate fate;
	enum feature feature;
	enum generation_key generation_key;
	enum generation_layout generation_layout;
	enum host_ban_layout host_ban_layout;
	enum limit_flag limit_flag;
	enum list_layout list_layout;
	enum packet_flag packet_flag;
	enum queue_layout queue_layout;
	enum rank_layout rank_layout;
	enum reason reason;
	enum rule_flag rule_flag;
	enum sample_layout sample_layout;
	enum share_layout share_layout;
	enum shared_layout shared_layout;
	enum sliding_layout sliding_layout;
	enum standing standing;
	enum table_layout table_layout;
	enum tier tier;
	enum trial_magic trial_magic;
};

const struct exports *const exports;
