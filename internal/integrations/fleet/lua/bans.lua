-- The fleet's bans. An entry's key is a prefix, then a space and a tag if it has
-- one. Its value is the latest change to that key: the stamp of the change, the
-- stamp of the last unban, when the ban ends, and whether it was forced.
--
-- Three sorted sets index the entries:
--   log      by when they were written, so that a host reads only what is new;
--   endings  by when they end, to count the bans that hold;
--   expiry   by when they are dropped. An unban is kept for hosts that are away.
--
-- The field "head" has the log's last position and its first. The first changes
-- when the data is lost, which tells the hosts to put it back.

local bans, log, expiry, endings = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local keep_unban_us, max_entries = tonumber(ARGV[2]), tonumber(ARGV[3])
local FIRST = 4 -- ARGV[1] names the operation, and its arguments start here
local MOST_SWEPT = 2000 -- more than a call adds, and too few to hold up an exchange
local operations = {}
local position, first_position

local function parse(entry)
  local stamp, lifted, ends, forced = string.match(entry or '', '^(%d+) (%d+) (%d+) ([01])$')
  if stamp and stamp_of(stamp) > 0 and tonumber(lifted) <= tonumber(stamp) and tonumber(ends) < 2 ^ 53 then
    return tonumber(stamp), tonumber(lifted), tonumber(ends), forced
  end
  return 0, 0, 0, '0'
end

-- start_anew clears damaged data. The hosts see a new log, and fill it again.
local function start_anew()
  call('UNLINK', bans, log, expiry, endings)
  position, first_position = now_us, whole(now_us)
end

-- is_whole is false if one of the four Redis keys was evicted or overwritten.
local function is_whole(last)
  local entries = call('HLEN', bans) - 1
  return call('ZCOUNT', log, 1, last) == entries and call('ZCARD', expiry) == entries and call('ZCARD', endings) == entries
end

local function drop(keys)
  if #keys > 0 then
    call('HDEL', bans, unpack(keys))
    call('ZREM', log, unpack(keys))
    call('ZREM', expiry, unpack(keys))
    call('ZREM', endings, unpack(keys))
  end
end

local function open()
  local last, first = string.match(call('HGET', bans, 'head') or '', '^(%d+) (%d+)$')
  position, first_position = stamp_of(last), first
  if position == 0 or not is_whole(last) then
    start_anew()
  end
  drop(call('ZRANGEBYSCORE', expiry, '-inf', whole(now_us), 'LIMIT', 0, MOST_SWEPT))
  local excess = math.min(call('ZCARD', endings) - max_entries, MOST_SWEPT)
  if excess > 0 then
    drop(call('ZRANGEBYSCORE', endings, '-inf', whole(now_us), 'LIMIT', 0, excess))
  end
end

local function close()
  local head = whole(position) .. ' ' .. first_position
  call('HSET', bans, 'head', head)
  return head
end

local function write(key, stamp, lifted, ends, forced)
  position = math.max(stamp_after(position), stamp)
  call('HSET', bans, key, string.format('%.0f %.0f %.0f %s', stamp, lifted, ends, forced))
  call('ZADD', log, whole(position), key)
  -- An unban has no end. Its score is below zero, and puts the oldest first.
  call('ZADD', endings, whole(ends > 0 and ends or stamp - 2 ^ 53), key)
  call('ZADD', expiry, whole(math.max(ends, lifted + keep_unban_us)), key)
end

-- change writes a new entry for each key, which is the first of so many
-- arguments, and returns the positions before and after.
local function change(step, next_entry)
  local before = whole(position)
  for i = FIRST, #ARGV, step do
    local stamp, lifted, ends = parse(call('HGET', bans, ARGV[i]))
    stamp = stamp_after(math.max(stamp, position))
    write(ARGV[i], stamp, next_entry(stamp, lifted, ends, i))
  end
  return { before, close() }
end

-- count: keys. Returns how many bans hold, and how many of the keys have none that does.
function operations.count()
  local absent = 0
  for _, entry in ipairs(call('HMGET', bans, unpack(ARGV, FIRST))) do
    local _, _, ends = parse(entry)
    absent = absent + (ends < now_us and 1 or 0)
  end
  close()
  return { whole(call('ZCOUNT', endings, whole(now_us), '+inf')), whole(absent) }
end

-- holding returns how many bans have not ended.
function operations.holding()
  close()
  return { whole(call('ZCOUNT', endings, whole(now_us), '+inf')) }
end

-- ban: for each its key, microseconds, and whether forced.
function operations.ban()
  return change(3, function(_, lifted, ends, i)
    return lifted, math.max(ends, now_us + ARGV[i + 1]), ARGV[i + 2]
  end)
end

-- unban: keys.
function operations.unban()
  return change(1, function(stamp)
    return stamp, 0, '0'
  end)
end

-- restore: for each entry its key, stamp, last unban, microseconds left, and whether forced.
function operations.restore()
  for i = FIRST, #ARGV, 5 do
    local stamp, left = stamp_of(ARGV[i + 1]), tonumber(ARGV[i + 3])
    if stamp > parse(call('HGET', bans, ARGV[i])) then
      write(ARGV[i], stamp, tonumber(ARGV[i + 2]), left > 0 and now_us + left or 0, ARGV[i + 4])
    end
  end
  return { close() }
end

-- read: a position; a count. Returns the head, the time, the position reached, then keys and entries.
function operations.read()
  local page = call('ZRANGEBYSCORE', log, '(' .. ARGV[FIRST], whole(position), 'WITHSCORES', 'LIMIT', 0, ARGV[FIRST + 1])
  local answer = { '', whole(now_us), whole(#page < 2 * ARGV[FIRST + 1] and position or page[#page]) }
  for i = 1, #page, 2 do
    local entry = call('HGET', bans, page[i])
    if parse(entry) == 0 then
      start_anew()
      return { close(), whole(now_us), whole(position) }
    end
    answer[#answer + 1] = page[i]
    answer[#answer + 1] = entry
  end
  answer[1] = close()
  return answer
end

open()
return operations[ARGV[1]]()
