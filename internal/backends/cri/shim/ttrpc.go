package shim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
)

// A frame of ttrpc has a header of its length, its stream, its type and flags, and then a message.
const (
	headerSize   = 10
	typeRequest  = 1
	typeResponse = 2
	maxMessage   = 4 << 20

	fieldService, fieldMethod, fieldRequest = 1, 2, 3
	fieldResult, fieldResponse              = 1, 2
	fieldCode, fieldText                    = 1, 2
)

// client makes one ttrpc call at a time.
type client struct {
	conn    io.ReadWriter
	service string
	calls   uint32
}

func (c *client) call(method string, request message) (message, error) {
	stream := 2*c.calls + 1
	c.calls++
	body := message(nil).with(fieldService, []byte(c.service)).with(fieldMethod, []byte(method)).with(fieldRequest, request)
	frame := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(body))), stream)
	if _, err := c.conn.Write(append(append(frame, typeRequest, 0), body...)); err != nil {
		return nil, err
	}

	var header [headerSize]byte
	if _, err := io.ReadFull(c.conn, header[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxMessage || binary.BigEndian.Uint32(header[4:]) != stream || header[8] != typeResponse {
		return nil, errMalformed
	}
	reply := make(message, size)
	if _, err := io.ReadFull(c.conn, reply); err != nil {
		return nil, err
	}
	// A field that is missing reads as zero, which would pass for a success.
	result, response := reply.bytes(fieldResult), reply.bytes(fieldResponse)
	if !reply.isValid() || !result.isValid() || !response.isValid() {
		return nil, errMalformed
	}
	if result.number(fieldCode) != 0 {
		return nil, fmt.Errorf("the shim refuses %s: %q", method, result.bytes(fieldText))
	}
	return response, nil
}

var errMalformed = errors.New("the shim's answer is malformed")

// message is an encoded protocol buffer.
type message []byte

func (m message) with(field protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, field, protowire.BytesType), value)
}

func (m message) isValid() bool {
	_, ok := m.find(0, 0)
	return ok
}

func (m message) number(field protowire.Number) uint64 {
	encoded, _ := m.find(field, protowire.VarintType)
	value, _ := protowire.ConsumeVarint(encoded)
	return value
}

func (m message) bytes(field protowire.Number) message {
	encoded, _ := m.find(field, protowire.BytesType)
	value, _ := protowire.ConsumeBytes(encoded)
	return value
}

// find returns a field's encoded value, or nil if there is none.
func (m message) find(field protowire.Number, kind protowire.Type) (value []byte, valid bool) {
	for len(m) > 0 {
		number, wireType, size := protowire.ConsumeField(m)
		if size < 0 {
			return nil, false
		}
		if number == field && wireType == kind {
			_, _, tag := protowire.ConsumeTag(m)
			value = m[tag:size]
		}
		m = m[size:]
	}
	return value, true
}
