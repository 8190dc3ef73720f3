// Package metrics presents a limiter to Prometheus. Labels come only from the
// policy and the host, never from packets, so a flood adds no series.
package metrics

import (
	"errors"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/policy"
)

const namespace = "xdplimit"

// metric is one family of series.
type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// all holds every family that Collector has.
var all []metric

func define(name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc(namespace+"_"+name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	all = append(all, m)
	return m
}

var (
	attached          = define("attached", "Whether this network namespace has a limiter.")
	interfaceFiltered = define("interface_filtered", "Whether an interface is being filtered, with its XDP mode.",
		"interface", "xdp")

	packets = define("packets_total", "Packets by the rule that they met, their verdict and the reason for it.",
		"rule", "verdict", "reason")
	bytes = define("bytes_total", "Bytes by the rule that they met, their verdict and the reason for it.",
		"rule", "verdict", "reason")
	observedPackets = define("observed_packets_total", "Packets that passed only because of observe mode.", "rule")

	overload = define("overload",
		"Whether a rule's shared bucket, or capacity, refused a packet in the last second.", "rule", "per")
	limitRate = define("limit_rate", "The lowest rate that a rule or capacity allows, in units a second.", "rule",
		"per", "unit")
	capacityAuto  = define("capacity_auto", "Whether the policy has automatic capacity.")
	tableFull     = define("table_full_packets_total", "Packets whose source found its table full, and shared a slot with another.")
	newcomers     = define("newcomers_per_second", "Packets a second admitted from sources that had no bucket.")
	bans          = define("bans", "Bans that hold, by kind.", "kind")
	automaticBans = define("automatic_bans_total", "Bans that rules have made.")

	policyInfo    = define("policy_info", "The live policy's hash, mode and origin.", "hash", "mode", "origin")
	policyDrifted = define("policy_drifted", "Whether the live policy was edited since it was taken from its origin, or is not the agent's file's.")
	policyPending = define("policy_unconfirmed", "Whether a change will be rolled back unless it is confirmed.")
	shed          = define("shed", "Whether a priority is switched off.", "priority")
)

// Collector reads the limiter afresh at each scrape, so it outlives a detach.
type Collector struct {
	bpffs string
	bans  banCensus
}

// NewCollector returns a collector for the limiter of the process's network namespace.
func NewCollector(bpffs string) *Collector { return &Collector{bpffs: bpffs} }

// Describe implements prometheus.Collector.
func (c *Collector) Describe(descriptions chan<- *prometheus.Desc) {
	for _, m := range all {
		descriptions <- m.desc
	}
}

// Collect implements prometheus.Collector. State that cannot be read fails the scrape.
func (c *Collector) Collect(series chan<- prometheus.Metric) {
	err := c.collect(series)
	if err != nil && !errors.Is(err, control.ErrNotAttached) {
		series <- prometheus.NewInvalidMetric(attached.desc, err)
		return
	}
	scrape(series).flag(attached, err == nil)
}

func (c *Collector) collect(s scrape) error {
	limiter, err := control.Open(c.bpffs)
	if err != nil {
		return err
	}
	defer limiter.Close()
	status, err := limiter.Status()
	if err != nil {
		return err
	}
	held, err := c.bans.count(limiter)
	if err != nil {
		return err
	}
	s.put(bans, float64(held.ByHand), "manual")
	s.put(bans, float64(held.Automatic), "automatic")
	s.interfaces(status.Interfaces)
	s.traffic(status)
	s.pressure(status)
	s.policy(status)
	return nil
}

// scrape receives the series of one scrape.
type scrape chan<- prometheus.Metric

func (s scrape) put(m metric, value float64, labels ...string) {
	for i := range labels {
		labels[i] = printable.Text(labels[i]) // an interface's name is any bytes
	}
	s <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
}

func (s scrape) flag(m metric, set bool, labels ...string) { s.put(m, number(set), labels...) }

func number(set bool) float64 {
	if set {
		return 1
	}
	return 0
}

func (s scrape) interfaces(interfaces []control.Interface) {
	byName := map[string]control.Interface{} // one that is gone may share its name with another
	for _, i := range interfaces {
		if _, seen := byName[printable.Text(i.Name)]; !seen || !i.Gone {
			byName[printable.Text(i.Name)] = i
		}
	}
	for name, i := range byName {
		s.flag(interfaceFiltered, !i.Gone, name, string(i.XDP))
	}
}

func (s scrape) policy(status *control.Status) {
	s.put(policyInfo, 1, status.Hash, string(status.Mode), status.Origin.Kind)
	s.flag(policyDrifted, status.Drifted || status.DiffersFrom != "")
	s.flag(policyPending, !status.ConfirmBy.IsZero())
	for _, priority := range []policy.Priority{policy.Low, policy.Normal} {
		s.flag(shed, priority.ShedBy(status.Shed), string(priority))
	}
}
