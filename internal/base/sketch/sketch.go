// Package sketch keeps the heaviest of any number of keys in a map of bounded
// size, by the method of Misra and Gries.
package sketch

import "slices"

// Trim does nothing until the map has size keys. Then it takes the median credit
// from every key and removes those that have none left, which is at least half.
//
// Give a key credit each time that it is seen, and call Trim. No key then loses
// more than 2/size of all the credit that was given out.
func Trim[K comparable, V any](keys map[K]V, size int, credit func(*V) *uint64) {
	if len(keys) < size {
		return
	}
	var value V // one for all keys, since it escapes to the heap
	credits := make([]uint64, 0, len(keys))
	for _, value = range keys {
		credits = append(credits, *credit(&value))
	}
	slices.Sort(credits)
	median := credits[len(credits)/2]
	var key K
	for key, value = range keys {
		if *credit(&value) <= median {
			delete(keys, key)
			continue
		}
		*credit(&value) -= median
		keys[key] = value
	}
}
