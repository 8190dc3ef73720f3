/*
 * Tells the host's clients from its servers by their ports. Here and in the files
 * that use this, p is turned round, to look like the flow's incoming packets.
 */
#pragma once

#include "connections.h"

#define FIRST_UNPRIVILEGED_PORT 1024
#define FIRST_CLIENT_PORT 32768 /* Linux's; other systems begin higher */
#define SERVED_SECONDS (60 * 60)

INLINE __u64 served_port_hash(const struct packet *p)
{
	return mix(mix(p->to.hi ^ root()->secret) + mix(p->to.lo) + (p->protocol << 16 | p->port));
}

GLOBAL int note_served_port(const struct packet *p)
{
	struct connection note = { .state = SERVED_PORT }, *found;
	__u64 hash;

	if (!p)
		return 0;
	hash = served_port_hash(p);
	note.expiry = seconds(p) + SERVED_SECONDS;
	if (!(found = find_connection(hash)) || found->expiry != note.expiry)
		put_connection(hash, &note);
	return 0;
}

GLOBAL int is_served_port(const struct packet *p)
{
	struct connection *note;

	if (!p || p->port < FIRST_UNPRIVILEGED_PORT)
		return true;
	if (p->protocol == IPPROTO_UDP && is_named_by_rule(p))
		return true;
	note = find_connection(served_port_hash(p));
	return note && note->expiry > seconds(p);
}

/* For a flow whose start was not seen, only the ports say who opened it. */
INLINE bool looks_opened_here(const struct packet *p)
{
	return p->port >= FIRST_CLIENT_PORT && p->source_port < FIRST_CLIENT_PORT &&
	       !is_served_port(p);
}
