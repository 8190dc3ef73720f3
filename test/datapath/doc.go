// Package datapath tests the shipped bytecode against what the manual promises,
// one packet at a time and on a simulated clock.
//
// With -short every test does less work, to suit an emulated machine.
package datapath
