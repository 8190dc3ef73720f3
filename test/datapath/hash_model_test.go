package datapath

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"math/bits"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

// Chance is all that the model of ranks has in common with the program: which values share a
// kind or a word, which packets are counted, and whose luck is better. A sandbox's keys are fixed.
var (
	sandboxSecret = bpf.Mix(1)
	sandboxSeed   = func() uint64 {
		hash := fnv.New64a()
		hash.Write([]byte(compiler.MemoriesKey))
		return hash.Sum64()
	}()
)

func halves(addr netip.Addr) (hi, lo uint64) {
	bytes := append(addr.AsSlice(), make([]byte, 12)...)
	return binary.BigEndian.Uint64(bytes), binary.BigEndian.Uint64(bytes[8:])
}

// prefixBits returns a source's /8, /16 or /24 as a number, and in IPv6 twice as much.
func prefixBits(addr netip.Addr, bytes int) uint64 {
	hi, _ := halves(addr)
	if addr.Is6() {
		bytes *= 2
	}
	return hi >> (64 - 8*bytes)
}

func sourceHash(addr netip.Addr) uint64 {
	hi, _ := halves(addr)
	if addr.Is4() {
		hi = math.MaxUint32<<32 | hi>>32
	}
	return bpf.Mix(hi ^ sandboxSeed)
}

func serviceHash(f facts) uint64 {
	return (uint64(f.port)<<8|uint64(f.protocol))*(sandboxSecret|1)>>48 | 1
}

func servicePlace(f facts) uint64 { return serviceHash(f) >> 10 }

func hashedKind(w *way, value uint64) kind { return kind{w, int(value * (sandboxSecret | 1) >> 56)} }

func luckOf(addr netip.Addr) int { return int(sourceHash(addr) >> 32 % doubling) }

func isSampled(f facts, ns, recent, stride uint64) bool {
	return (sourceHash(f.from)+ns+recent)*bpf.GoldenRatio >= math.MaxUint64-math.MaxUint64/stride
}

func firstTryPlace(f facts) (word, tag uint64) {
	hash := sourceHash(f.from) ^ serviceHash(f)<<48
	return hash >> 32 * (10 << 17) >> 32, max(hash>>16%(1<<13), 1)
}

func neighbourhoodPlace(f facts) (word, tag uint64) {
	hash := bpf.Mix((prefixBits(f.from, 3)<<16 | serviceHash(f)) ^ sandboxSeed)
	return hash >> 48, hash>>32%(1<<16) | 1
}

// cookieHash has the cookie in its lowest 15 bits, and the answer's sequence number in its high half.
func cookieHash(key [2]uint64, f facts) uint64 {
	var flow []byte
	for _, addr := range []netip.Addr{f.from, f.to} {
		hi, lo := halves(addr)
		flow = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(flow, hi), lo)
	}
	return sipHash(key, binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16(flow, f.port), f.sourcePort))
}

// realCookie is the nearest number up to the SYN's own that ends in the cookie.
func realCookie(key [2]uint64, f facts) uint32 {
	return f.seq - (f.seq-uint32(cookieHash(key, f)))%(1<<15)
}

// sipHash is SipHash-2-4.
func sipHash(key [2]uint64, message []byte) uint64 {
	var v [4]uint64
	for i := range v {
		v[i] = key[i%2] ^ binary.BigEndian.Uint64([]byte("somepseudorandomlygeneratedbytes")[8*i:])
	}
	rounds := func(count int) {
		for half := range 2 * count {
			left, right := [2]int{13, 17}[half%2], [2]int{16, 21}[half%2]
			a, b := v[0]+v[1], v[2]+v[3]
			v = [4]uint64{b, bits.RotateLeft64(v[1], left) ^ a, bits.RotateLeft64(a, 32), bits.RotateLeft64(v[3], right) ^ b}
		}
	}
	padded := slices.Concat(message, make([]byte, 7-len(message)%8), []byte{byte(len(message))})
	for word := range slices.Chunk(padded, 8) {
		v[3] ^= binary.LittleEndian.Uint64(word)
		rounds(2)
		v[0] ^= binary.LittleEndian.Uint64(word)
	}
	v[2] ^= 0xff
	rounds(4)
	return v[0] ^ v[1] ^ v[2] ^ v[3]
}

// In the vectors of SipHash's authors, the key and each message are the bytes 0, 1, 2 and so on.
func TestModelOfSipHashGivesTheReferenceVectors(t *testing.T) {
	message := make([]byte, 63)
	for i := range message {
		message[i] = byte(i)
	}
	for length, want := range map[int]uint64{0: 0x726fdb47dd0e0e31, 1: 0x74f839c593dc67fd, 8: 0x93f5f5799a932462, 15: 0xa129ca6149be45e5, 63: 0x958a324ceb064572} {
		if got := sipHash([2]uint64{0x0706050403020100, 0x0f0e0d0c0b0a0908}, message[:length]); got != want {
			t.Errorf("%d bytes give %#x, want %#x", length, got, want)
		}
	}
}
