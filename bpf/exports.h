/* Names the types and constants that Go shares, which puts them into the object's BTF. */
#pragma once

#include "common/trial.h"
#include "finish/counters.h"
#include "finish/samples.h"
#include "finish/signatures.h"
#include "limits/limits.h"
#include "limits/queue.h"
#include "rules/connection_limit.h"
#include "rules/rules.h"
#include "screen/control_traffic.h"
#include "screen/host_bans.h"

struct exports {
	struct ban_entry ban_entry;
	struct ban_filter ban_filter;
	struct ban_key ban_key;
	struct connection_block connection_block;
	struct cpu cpu;
	struct datagrams datagrams;
	struct entry entry;
	struct generations generations;
	struct holds holds;
	struct ipv6_bound ipv6_bound;
	struct lease lease;
	struct listing listing;
	struct memory_block memory_block;
	struct neighbours neighbours;
	struct offender_set offender_set;
	struct own_macs own_macs;
	struct root root;
	struct row row;
	struct sample sample;
	struct services services;
	struct share share;
	struct share_key share_key;
	struct signatures signatures;
	struct ticket ticket;
	struct sip_key sip_key;
	struct trial trial;

	enum address_kind address_kind;
	enum algorithm algorithm;
	enum ban_layout ban_layout;
	enum bit_hash bit_hash;
	enum class_flag class_flag;
	enum connection_flag connection_flag;
	enum connection_layout connection_layout;
	enum connection_state connection_state;
	enum counter_layout counter_layout;
	enum fate fate;
	enum feature feature;
	enum field_layout field_layout;
	enum generation_layout generation_layout;
	enum growth_layout growth_layout;
	enum history history;
	enum kind kind;
	enum neighbour_layout neighbour_layout;
	enum retry_layout retry_layout;
	enum score score;
	enum hold_flag hold_flag;
	enum hold_layout hold_layout;
	enum host_ban_layout host_ban_layout;
	enum control_port control_port;
	enum control_protocol control_protocol;
	enum limit_flag limit_flag;
	enum list_layout list_layout;
	enum mac_layout mac_layout;
	enum memory_flag memory_flag;
	enum memory_layout memory_layout;
	enum multiplier multiplier;
	enum packet_flag packet_flag;
	enum port_history port_history;
	enum query_layout query_layout;
	enum queue_layout queue_layout;
	enum reason reason;
	enum rule_flag rule_flag;
	enum sample_layout sample_layout;
	enum share_layout share_layout;
	enum shared_layout shared_layout;
	enum signature_layout signature_layout;
	enum sliding_layout sliding_layout;
	enum slot_layout slot_layout;
	enum table_layout table_layout;
	enum priority priority;
	enum rank rank;
	enum trial_layout trial_layout;
};

const struct exports *const exports;
