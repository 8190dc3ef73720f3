-- Lets one host at a time put back what Redis lost, so that a thousand do not
-- all send the same lists. A host that knows of a later change need not wait.

local what, stamp, turn_ms = ARGV[1], stamp_of(ARGV[2]), tonumber(ARGV[3])

local holder, ends = string.match(call('HGET', KEYS[1], what) or '', '^(%d+) (%d+)$')
if holder and tonumber(ends) > now and tonumber(ends) <= now + turn_ms and tonumber(holder) >= stamp then
  return {}
end
call('HSET', KEYS[1], what, whole(stamp) .. ' ' .. whole(now + turn_ms))
call('PEXPIRE', KEYS[1], turn_ms)
return { what }
