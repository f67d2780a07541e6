package record_test

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/snappy/xerial"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/log/record"
)

// mixed spans several blocks of every codec, some of them incompressible.
func mixed() []record.Record {
	recs := sample(3000)
	recs[1500].Value = make([]byte, 200<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(recs[1500].Value) // It cannot fail.
	return recs
}

// compressedBy returns a batch whose records another implementation compressed.
func compressedBy(codec record.Codec, compress func([]byte) []byte, recs ...record.Record) record.Batch {
	b := foreign(recs...)
	b.Attributes, b.Records = int16(codec), compress(b.Records)
	return sealed(b)
}

func TestCodecsInteroperateWithFranzGo(t *testing.T) {
	theirs := map[record.Codec]kgo.CompressionCodec{
		record.Gzip: kgo.GzipCompression(), record.Snappy: kgo.SnappyCompression(),
		record.LZ4: kgo.Lz4Compression(), record.Zstd: kgo.ZstdCompression(),
	}
	recs := mixed()
	plain := foreign(recs...).Records
	for codec, config := range theirs {
		t.Run(codec.String(), func(t *testing.T) {
			ours := encode(t, codec, recs...)
			require.Less(t, len(ours), len(plain))
			require.Equal(t, recs, decode(t, ours))
			got, err := kgo.DefaultDecompressor().Decompress(ours[record.HeaderSize:], kgo.CompressionCodecType(codec))
			require.NoError(t, err)
			require.Equal(t, plain, got)

			compressor, err := kgo.DefaultCompressor(config)
			require.NoError(t, err)
			require.Equal(t, recs, decode(t, compressedBy(codec, func(src []byte) []byte {
				out, _ := compressor.Compress(new(bytes.Buffer), src)
				return out
			}, recs...)))
		})
	}
}

func TestSnappyIsReadRawAndFramed(t *testing.T) {
	recs := mixed()
	for _, compress := range []func(dst, src []byte) []byte{s2.EncodeSnappy, xerial.Encode} {
		require.Equal(t, recs, decode(t, compressedBy(record.Snappy, func(src []byte) []byte { return compress(nil, src) }, recs...)))
	}
}

func lz4Frame(t *testing.T, src []byte, options ...lz4.Option) []byte {
	t.Helper()
	var out bytes.Buffer
	w := lz4.NewWriter(&out)
	require.NoError(t, w.Apply(options...))
	_, err := w.Write(src)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return out.Bytes()
}

func TestLZ4IsReadWithEveryOptionalField(t *testing.T) {
	recs := mixed()
	require.Equal(t, recs, decode(t, compressedBy(record.LZ4, func(src []byte) []byte {
		return lz4Frame(t, src, lz4.BlockSizeOption(lz4.Block256Kb), lz4.BlockChecksumOption(true),
			lz4.ChecksumOption(true), lz4.SizeOption(uint64(len(src))))
	}, recs...)))
}

func TestWhatJavaCannotDecompressIsRefused(t *testing.T) {
	recs := []record.Record{{Value: bytes.Repeat([]byte("abc"), 5000)}}
	for name, b := range map[string]record.Batch{
		"s2 extensions": compressedBy(record.Snappy, func(src []byte) []byte { return s2.EncodeBetter(nil, src) }, recs...), //nolint:staticcheck // the format under test
		"lz4 legacy":    compressedBy(record.LZ4, func(src []byte) []byte { return lz4Frame(t, src, lz4.LegacyOption(true)) }, recs...),
		"two lz4 frames": compressedBy(record.LZ4, func(src []byte) []byte {
			return slices.Concat(lz4Frame(t, src[:10]), lz4Frame(t, src[10:]))
		}, recs...),
		"linked lz4 blocks": compressedBy(record.LZ4, func(src []byte) []byte {
			frame := lz4Frame(t, src, lz4.BlockSizeOption(lz4.Block64Kb), lz4.ChecksumOption(false))
			copy(frame[4:], "\x40\x40\xc0")
			return frame
		}, recs...),
	} {
		_, err := record.Validate(b, record.Rules{})
		require.ErrorIs(t, err, record.ErrCorrupt, name)
	}
}

func TestCompressedDataCutAnywhereIsRefused(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec record.Codec) {
		b := encode(t, codec, sample(4)...)
		for cut := record.HeaderSize; cut < len(b); cut++ {
			_, err := record.Validate(reseal(slices.Clone(b[:cut])), record.Rules{})
			require.Error(t, err, "cut at %d of %d", cut, len(b))
		}
		require.Equal(t, sample(4), decode(t, b), "a pooled decoder must recover from errors")
	})
}

func TestDecompressionLimitIsExact(t *testing.T) {
	for _, recs := range [][]record.Record{sample(2), mixed()} {
		size := len(foreign(recs...).Records)
		for _, codec := range codecs[1:] {
			b := encode(t, codec, recs...)
			_, err := record.Validate(b, record.Rules{MaxDecompressedBytes: size})
			require.NoError(t, err, codec)
			_, err = record.Validate(b, record.Rules{MaxDecompressedBytes: size - 1})
			require.ErrorIs(t, err, record.ErrTooLarge, codec)
			require.ErrorIs(t, b.Scan(size-1, nil), record.ErrTooLarge, codec)
		}
	}
}

func TestHighlyCompressedBatchCostsLittleMemory(t *testing.T) {
	huge := record.Record{Value: make([]byte, 32<<20)}
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	batches := []record.Batch{compressedBy(record.Zstd, func(src []byte) []byte { return encoder.EncodeAll(src, nil) }, huge)}
	for _, codec := range codecs[1:] {
		batches = append(batches, encode(t, codec, huge))
	}
	for _, b := range batches {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := record.Validate(b, record.Rules{MaxDecompressedBytes: 1 << 20})
		runtime.ReadMemStats(&after)
		require.ErrorIs(t, err, record.ErrTooLarge, b.Codec())
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(8<<20), b.Codec())
	}
}

func TestABatchPastTheLimitAllocatesLittleMoreThanTheLimit(t *testing.T) {
	const limit = 20 << 20 // too large for a buffer that is kept
	eachCodec(t, func(t *testing.T, codec record.Codec) {
		b := encode(t, codec, record.Record{Value: make([]byte, limit+1)})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := record.Validate(b, record.Rules{MaxBytes: limit, MaxDecompressedBytes: limit})
		runtime.ReadMemStats(&after)
		require.ErrorIs(t, err, record.ErrTooLarge)
		require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(limit*3/2))
	})
}

func TestPooledCodecsMoveBetweenSynctestBubbles(t *testing.T) {
	recs := mixed()
	roundTrip := func(t *testing.T) {
		for _, codec := range codecs {
			require.Len(t, decode(t, encode(t, codec, recs...)), len(recs))
		}
	}
	runtime.GC() // Two collections empty every pool.
	runtime.GC()
	synctest.Test(t, roundTrip)
	synctest.Test(t, roundTrip)
	roundTrip(t)
}

func TestCodecNames(t *testing.T) {
	for name, want := range map[string]record.Codec{"none": 0, "uncompressed": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4} {
		got, err := record.ParseCodec(name)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err := record.ParseCodec("brotli")
	require.ErrorIs(t, err, record.ErrCodec)
	require.Equal(t, "codec(7)", record.Codec(7).String())
}
