package dns

import "encoding/binary"

const headerSize, typeAndClass = 12, 4

// Question is what a query asks.
type Question struct {
	Name Name
	Type Type
}

// QuestionEnd returns the size of a query's header and question, or 0 if a UDP
// payload is no sound query. bpf/parse/queries.h says what that is.
func QuestionEnd(payload []byte) int {
	const responseOrOpcode = 0xf8
	if len(payload) < headerSize || payload[2]&responseOrOpcode != 0 || binary.BigEndian.Uint16(payload[4:]) != 1 {
		return 0
	}
	for at := headerSize; at < headerSize+LongestName && at+typeAndClass < len(payload); at += 1 + int(payload[at]) {
		if payload[at] == 0 {
			return at + 1 + typeAndClass
		} else if payload[at] > longestLabel {
			break
		}
	}
	return 0
}

// TypeOf is Parse for the type alone, which takes no memory.
func TypeOf(payload []byte) (_ Type, sound bool) {
	end := QuestionEnd(payload)
	if end == 0 {
		return 0, false
	}
	return Type(binary.BigEndian.Uint16(payload[end-typeAndClass:])), true
}

// Parse returns the question of a UDP payload, if that is a sound query.
func Parse(payload []byte) (q Question, sound bool) {
	if q.Type, sound = TypeOf(payload); !sound {
		return q, false
	}
	name := []byte(string(payload[headerSize : QuestionEnd(payload)-typeAndClass-1]))
	for i, c := range name {
		name[i] = lower(c) // no length is as large as a letter
	}
	q.Name = Name(name)
	return q, true
}

// Query returns a query that asks the question.
func (q Question) Query(id uint16) []byte {
	const internet = 1
	query := append(binary.BigEndian.AppendUint16(nil, id), 0, 0, 0, 1, 0, 0, 0, 0, 0, 0)
	query = append(append(query, q.Name...), 0)
	return append(binary.BigEndian.AppendUint16(query, uint16(q.Type)), 0, internet)
}
