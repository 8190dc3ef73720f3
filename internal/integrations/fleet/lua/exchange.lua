-- Takes one host's demand for some buckets, and answers with its share of each.
-- Demand and shares are fractions of the limit. The work depends on the number
-- of buckets, not of hosts: each bucket keeps running totals.
--
-- Totals are kept for each epoch, in two ledgers that take turns. A host moves
-- its entry to the current ledger when it reports. So what a dead host claimed,
-- and any damage, is gone after two epochs, with nothing to sweep.

local heard, reports, policy, trial, bans = KEYS[3], KEYS[4], KEYS[5], KEYS[6], KEYS[7]
local host, report, hosts_remembered = ARGV[1], ARGV[2], tonumber(ARGV[3])
local epoch_ms, reserve_ms, forget_ms = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[6])
local common_buckets = tonumber(ARGV[7])
local FIRST_BUCKET = 8

-- A host that is under its fair part may grow by this much before it reports again.
local HEADROOM = 1.5
local LEAST_SHARE = 1 / 16384

local epoch = math.floor(now / epoch_ms)
local current, previous = KEYS[1 + epoch % 2], KEYS[2 - epoch % 2]

local function forget_hosts(from, to)
  for _, gone in ipairs(call('ZRANGEBYSCORE', heard, from, to)) do
    call('HDEL', reports, gone)
  end
  call('ZREMRANGEBYSCORE', heard, from, to)
end

local function start_epoch()
  call('UNLINK', current)
  call('HSET', current, 'epoch', epoch)
  call('PEXPIRE', current, 2 * epoch_ms)
  if call('HGET', previous, 'epoch') ~= whole(epoch - 1) then
    call('UNLINK', previous)
  end
  forget_hosts('-inf', now - forget_ms)
  forget_hosts(now + epoch_ms, '+inf')
  call('PEXPIRE', heard, forget_ms)
  call('PEXPIRE', reports, forget_ms)
end

-- An entry, and a total of entries, is four numbers: hosts; those of them that
-- want more than their fair part; what the rest want; what the former were given.
local function read(packed)
  if packed and #packed == 32 then
    local hosts, hungry, modest, given = struct.unpack('<dddd', packed)
    if hosts >= 0 and hosts < 1e6 and hungry >= 0 and hungry <= hosts
      and modest >= 0 and modest <= hosts + 1 and given >= 0 and given <= hosts + 1 then
      return hosts, hungry, modest, given
    end
  end
  return 0, 0, 0, 0
end

local function pack(hosts, hungry, modest, given)
  return struct.pack('<dddd', hosts, hungry, modest, given)
end

local function without(total, entry)
  local a, b, c, d = read(total)
  local e, f, g, h = read(entry)
  return math.max(a - e, 0), math.max(b - f, 0), math.max(c - g, 0), math.max(d - h, 0)
end

-- divide is max-min fairness: a host gets what it wants, up to the level at
-- which the budget runs out, so a flood on one host takes nothing from the
-- real traffic of another. An equal share is always a host's to use; what it
-- leaves unused is lent. Beyond that it takes only what others have given up.
--
-- A window also has what the host has spent of it, which stays the host's until
-- the window moves on. So there a hungry host may find less than an equal share.
local function divide(demand, spent, equal, budget, hungry, modest, given)
  local level = math.max(equal, (budget - modest) / (hungry + 1))
  -- Both are noisy, so simply taking the greater would overstate a steady host's demand.
  if spent and spent > demand * HEADROOM then
    demand = spent
  end
  if demand <= level then
    return math.max(equal, math.min(level, demand * HEADROOM)), 0, demand, 0
  end
  local share = math.max(spent and LEAST_SHARE or equal, math.min(level, budget - modest - given))
  return share, 1, 0, math.max(share, spent or 0)
end

-- settle returns this host's share, how many hosts divide the bucket, and how
-- much of it they use. For a source, those are the hosts that report it.
local function settle(bucket, demand, spent, fleet_size, budget)
  local total_field, entry_field = '=' .. bucket, host .. bucket
  local new = call('HMGET', current, total_field, entry_field)
  local old = call('HMGET', previous, total_field, entry_field)
  local hosts, hungry, modest, given = without(new[1], new[2])
  local old_hosts, old_hungry, old_modest, old_given = without(old[1], old[2])
  if old[2] and old[2] ~= '' then
    call('HSET', previous, total_field, pack(old_hosts, old_hungry, old_modest, old_given), entry_field, '')
  end

  local among = fleet_size or hosts + old_hosts + 1
  local share, my_hungry, my_modest, my_given =
    divide(demand, spent, 1 / among, budget, hungry + old_hungry, modest + old_modest, given + old_given)
  hungry, modest, given = hungry + my_hungry, modest + my_modest, given + my_given
  call('HSET', current, total_field, pack(hosts + 1, hungry, modest, given),
    entry_field, pack(1, my_hungry, my_modest, my_given))
  return share, among, modest + old_modest + given + old_given
end

call('ZADD', heard, now, host)
if report ~= '' then
  call('HSET', reports, host, report)
end
if call('HGET', current, 'epoch') ~= whole(epoch) then
  start_epoch()
end

-- A host that is in neither ledger has fallen back to an equal share, and may
-- well be using it. So may hosts that have yet to return to an emptied Redis.
local live = call('ZCOUNT', heard, (epoch - 1) * epoch_ms, '+inf')
local counted = call('ZCOUNT', heard, now - reserve_ms, '+inf')
local fleet_size = math.max(counted, hosts_remembered)

local shares = {}
for i = FIRST_BUCKET, #ARGV, 3 do
  local common = #shares < common_buckets
  shares[#shares + 1] = struct.pack('<ddd',
    settle(ARGV[i], tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2]), common and fleet_size, common and live / fleet_size or 1))
end

return {
  whole(now_us), whole(live), whole(counted),
  call('HGET', policy, 'head') or '', call('HGET', trial, 'head') or '', call('HGET', bans, 'head') or '',
  table.concat(shares),
}
