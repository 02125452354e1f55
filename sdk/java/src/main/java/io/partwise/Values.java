package io.partwise;

import com.fasterxml.jackson.core.JsonGenerator;
import java.io.IOException;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZonedDateTime;
import java.time.temporal.Temporal;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.Locale;
import java.util.UUID;
import java.util.function.Function;

/** Values from their text, and back. A parser throws where it would have to round or cut. */
final class Values {
  private Values() {}

  static Function<String, Object> parser(Class<?> type, Batch.Column column, ZoneId zone) {
    if (type == Object.class) {
      return parser(naturalType(column.type()), column, zone);
    }
    if (type.isEnum()) {
      return text ->
          Arrays.stream(type.getEnumConstants())
              .filter(constant -> ((Enum<?>) constant).name().equals(text.stripTrailing()))
              .findAny()
              .orElseThrow();
    }
    return switch (type.getCanonicalName()) {
      case "java.lang.String" -> text -> text;
      case "long", "java.lang.Long" -> Values::whole;
      case "int", "java.lang.Integer" -> text -> Math.toIntExact(whole(text));
      case "short", "java.lang.Short" -> text -> new BigDecimal(text).shortValueExact();
      case "byte", "java.lang.Byte" -> text -> new BigDecimal(text).byteValueExact();
      case "double", "java.lang.Double" ->
          column.type().equals("float")
              ? Double::valueOf
              : text -> exactly(Double.valueOf(text), text);
      case "float", "java.lang.Float" ->
          column.type().equals("float")
              ? Values::single
              : text -> exactly(Float.valueOf(text), text);
      case "boolean", "java.lang.Boolean" -> Values::truth;
      case "java.math.BigDecimal" -> BigDecimal::new;
      case "java.math.BigInteger" -> text -> new BigDecimal(text).toBigIntegerExact();
      case "java.util.UUID" -> UUID::fromString;
      case "byte[]" -> Values::bytes;
      case "java.time.LocalDate" -> Times::date;
      case "java.time.LocalTime" -> LocalTime::parse;
      case "java.time.LocalDateTime" -> text -> Times.local(text, zone);
      case "java.time.ZonedDateTime" -> text -> Times.instant(text, zone).atZone(zone);
      case "java.time.OffsetDateTime" ->
          text -> OffsetDateTime.ofInstant(Times.instant(text, zone), zone);
      case "java.time.Instant" -> text -> Times.instant(text, zone);
      case "java.time.temporal.Temporal" -> Times::asWritten;
      default ->
          throw new IllegalArgumentException(
              "column " + column.name() + " cannot be read as a " + type.getName());
    };
  }

  /** What a {@code Map} gets for a type of the protocol. */
  private static Class<?> naturalType(String type) {
    return switch (type) {
      case "integer" -> Long.class;
      case "decimal" -> BigDecimal.class;
      case "float" -> Double.class;
      case "boolean" -> Boolean.class;
      case "bytes" -> byte[].class;
      case "date" -> LocalDate.class;
      case "timestamp" -> Temporal.class;
      default -> String.class;
    };
  }

  private static long whole(String text) {
    return text.indexOf('.') < 0 ? Long.parseLong(text) : new BigDecimal(text).longValueExact();
  }

  /** A database's single float comes with the digits of the double that equals it. */
  private static Number single(String text) {
    Float number = Float.valueOf(text);
    return number.doubleValue() == Double.parseDouble(text) ? number : exactly(number, text);
  }

  /** The float, if it would be written back as the number that it was read from. */
  private static Number exactly(Number number, String text) {
    String printed = number.toString();
    if (!printed.equals(text) && new BigDecimal(printed).compareTo(new BigDecimal(text)) != 0) {
      throw new ArithmeticException();
    }
    return number;
  }

  private static Boolean truth(String text) {
    return switch (text.toLowerCase(Locale.ROOT)) {
      case "true", "1" -> true;
      case "false", "0" -> false;
      default -> throw new IllegalArgumentException();
    };
  }

  private static byte[] bytes(String text) {
    if (!text.startsWith("\\x")) {
      throw new IllegalArgumentException();
    }
    return HexFormat.of().parseHex(text, 2, text.length());
  }

  static void write(Object value, JsonGenerator json) throws IOException {
    if (value == null) {
      json.writeNull();
    } else if (value instanceof String text) {
      json.writeString(text);
    } else if (value instanceof Boolean truth) {
      json.writeBoolean(truth);
    } else if (value instanceof BigDecimal number) {
      json.writeNumber(number.toPlainString());
    } else if (value instanceof Double || value instanceof Float) {
      writeFloat((Number) value, json);
    } else if (value instanceof BigInteger number) {
      json.writeNumber(number);
    } else if (value instanceof Long
        || value instanceof Integer
        || value instanceof Short
        || value instanceof Byte) {
      json.writeNumber(((Number) value).longValue());
    } else if (value instanceof byte[] bytes) {
      json.writeStartObject();
      json.writeStringField("$bytes", HexFormat.of().formatHex(bytes));
      json.writeEndObject();
    } else {
      json.writeString(asText(value, json));
    }
  }

  /** JSON has no number for NaN and the infinities. */
  private static void writeFloat(Number number, JsonGenerator json) throws IOException {
    if (Double.isFinite(number.doubleValue())) {
      json.writeNumber(number.toString());
    } else {
      json.writeString(number.toString());
    }
  }

  private static String asText(Object value, JsonGenerator json) {
    if (value instanceof Enum<?> constant) {
      return constant.name();
    } else if (value instanceof LocalDate || value instanceof UUID || value instanceof Character) {
      return value.toString();
    } else if (value instanceof LocalTime time) {
      return Times.print(time);
    } else if (value instanceof LocalDateTime time) {
      return Times.print(time);
    } else if (value instanceof Instant time) {
      return Times.print(time);
    } else if (value instanceof OffsetDateTime time) {
      return Times.print(time.toInstant());
    } else if (value instanceof ZonedDateTime time) {
      return Times.print(time.toInstant());
    }
    throw new IllegalArgumentException(
        json.getOutputContext().getCurrentName()
            + " is a "
            + value.getClass().getName()
            + ", which is no value for a column");
  }
}
