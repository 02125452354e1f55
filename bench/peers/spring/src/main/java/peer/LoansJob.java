package peer;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.LongAdder;
import java.util.regex.Pattern;
import org.springframework.batch.core.configuration.annotation.StepScope;
import org.springframework.batch.core.job.Job;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.partition.support.MultiResourcePartitioner;
import org.springframework.batch.core.repository.JobRepository;
import org.springframework.batch.core.step.Step;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.Chunk;
import org.springframework.batch.infrastructure.item.file.FlatFileItemReader;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemReaderBuilder;
import org.springframework.batch.infrastructure.repeat.RepeatStatus;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Profile;
import org.springframework.core.io.Resource;
import org.springframework.core.io.support.PathMatchingResourcePatternResolver;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.PlatformTransactionManager;

/** Sums loans by ISBN. The sums are in memory, so a restart must read every file again. */
@Configuration
@Profile("loans")
class LoansJob {
  record Loan(String isbn, long count) {}

  private static final Pattern ISBN = Pattern.compile("\\d{13}");

  private final Map<String, LongAdder> totals = new ConcurrentHashMap<>(1 << 20);

  @Bean
  @StepScope
  FlatFileItemReader<Loan> reader(@Value("#{stepExecutionContext['fileName']}") Resource file) {
    return new FlatFileItemReaderBuilder<Loan>()
        .saveState(false)
        .resource(file)
        .linesToSkip(1)
        .delimited()
        .includedFields(5, 11)
        .names("isbn", "loans")
        .fieldSetMapper(fields -> new Loan(fields.readString(0), fields.readLong(1)))
        .build();
  }

  private void add(Chunk<? extends Loan> loans) {
    for (Loan loan : loans) {
      totals.computeIfAbsent(loan.isbn(), isbn -> new LongAdder()).add(loan.count());
    }
  }

  /** In key order, which is quicker for the index. */
  private RepeatStatus write(JdbcTemplate sql, int chunk) {
    List<String> isbns = totals.keySet().parallelStream().sorted().toList();
    sql.batchUpdate(
        "INSERT INTO loan_total VALUES (?, ?)",
        isbns,
        chunk,
        (insert, isbn) -> {
          insert.setString(1, isbn);
          insert.setLong(2, totals.get(isbn).sum());
        });
    return RepeatStatus.FINISHED;
  }

  @Bean
  Job job(
      JobRepository repository,
      PlatformTransactionManager transactions,
      Partitions partitions,
      FlatFileItemReader<Loan> reader,
      JdbcTemplate sql,
      @Value("${folder}") String folder,
      @Value("${chunk}") int chunk)
      throws IOException {
    MultiResourcePartitioner files = new MultiResourcePartitioner();
    String pattern = "file:" + folder + "/*.csv";
    files.setResources(new PathMatchingResourcePatternResolver().getResources(pattern));
    Step sum =
        new StepBuilder("sum", repository)
            .allowStartIfComplete(true)
            .<Loan, Loan>chunk(chunk)
            .transactionManager(transactions)
            .reader(reader)
            .processor(loan -> ISBN.matcher(loan.isbn()).matches() ? loan : null)
            .writer(this::add)
            .build();
    Step write =
        new StepBuilder("write", repository)
            .tasklet((contribution, context) -> write(sql, chunk), transactions)
            .build();
    return new JobBuilder("loans", repository).start(partitions.of(sum, files)).next(write).build();
  }
}
